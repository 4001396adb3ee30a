"""SSD's last layer: box decode, then NMS."""

from detectd_runtime.operators.arithmetic import Array
from detectd_runtime.operators.batched_nms import batched_nms
from detectd_runtime.operators.box_decode import Code, box_decode


def detection_output(
    offsets: Array,
    scores: Array,
    priors: Array,
    thresholds: Array,
    settings: Array,
    class_filter: Array,
    *,
    code: int = Code.CENTER_SIZE,
    variance_in_target: int = 0,
    scale_x: float = 1,
    scale_y: float = 1,
    **attributes: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """Return `batched_nms` of `box_decode(offsets, priors)` and `scores`.

    The attributes are those of the two operators. `clip` is that of NMS: it acts on the kept boxes.
    """
    (boxes,) = box_decode(
        offsets,
        priors,
        code=code,
        variance_in_target=variance_in_target,
        scale_x=scale_x,
        scale_y=scale_y,
    )
    return batched_nms(boxes, scores, thresholds, settings, class_filter, **attributes)
