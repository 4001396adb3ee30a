"""The box head of Faster R-CNN: class scores and a refined box for each class."""

from collections.abc import Sequence
from math import log

import numpy as np

from detectd_runtime.operators.arithmetic import Array, softmax
from detectd_runtime.operators.box_decode import clipped, move_centres

MAX_LOG_SCALE = log(1000 / 16)


def roi_decode(
    logits: Array,
    deltas: Array,
    rois: Array,
    count: Array,
    placement: Array,
    *,
    weights: Sequence[float] = (10, 10, 5, 5),
    max_log_scale: float = MAX_LOG_SCALE,
    min_size: float = 0.01,
) -> tuple[Array, Array]:
    """Return boxes [N,R,C,4] and scores [N,R,C] for NMS, without the background class.

    `logits` is [N,R,C+1] and `deltas` [N,R,4*(C+1)], background first; `rois` [N,R,4] and `count`
    [N,1] are the proposals. Scores are a softmax. Deltas are divided by `weights`, and boxes are
    clipped to the image's `placement` [N,4] (x, y, width, height). A box with a side under
    `min_size`, or of a region past the count, is zero and scores zero. The defaults are
    torchvision's.
    """
    scores = softmax(logits)[..., 1:].copy()
    with np.errstate(all="ignore"):
        moves = deltas.reshape(*logits.shape, 4)[:, :, 1:] / np.array(weights, np.float32)
        boxes = move_centres(rois[:, :, None], moves, max_log_scale)
    boxes = clipped(boxes, *bounds(placement[:, None, None]))
    kept = (boxes[..., 2:] - boxes[..., :2] >= np.float32(min_size)).all(axis=3)
    kept &= (np.arange(rois.shape[1]) < count)[..., None]
    boxes[~kept] = scores[~kept] = 0
    return boxes, scores


def bounds(placement: Array) -> tuple[Array, Array]:
    """Return the least and the greatest x1, y1, x2, y2 of a box inside an image."""
    return np.tile(placement[..., :2], 2), np.tile(placement[..., :2] + placement[..., 2:], 2)
