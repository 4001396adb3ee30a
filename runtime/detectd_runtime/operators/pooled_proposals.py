"""Proposals and their max-pooled features in one layer."""

from typing import Any

from detectd_runtime.operators.arithmetic import Array
from detectd_runtime.operators.proposals import proposals
from detectd_runtime.operators.roi_pool import roi_pool


def pooled_proposals(
    placement: Array,
    objectness: Array,
    deltas: Array,
    features: Array,
    *,
    height: int,
    width: int,
    scale: float,
    **attributes: Any,
) -> tuple[Array, Array, Array, Array]:
    """Return the `rois`, `count` and `scores` of `proposals`, then `roi_pool` of those regions.

    The attributes are those of the two operators.
    """
    rois, count, scores = proposals(placement, objectness, deltas, **attributes)
    (pooled,) = roi_pool(rois, count, features, height=height, width=width, scale=scale)
    return rois, count, scores, pooled
