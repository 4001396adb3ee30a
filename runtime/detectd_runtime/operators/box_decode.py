"""SSD's offsets from its priors, as boxes."""

from enum import IntEnum
from typing import Any

import numpy as np

from detectd_runtime.operators.arithmetic import Array


class Code(IntEnum):
    """What the four offsets move. The numbers are those of TensorRT's `CodeTypeSSD`."""

    CORNER = 0
    CENTER_SIZE = 1
    CORNER_SIZE = 2
    TF_CENTER = 3


def box_decode(
    offsets: Array,
    priors: Array,
    *,
    code: int = Code.CENTER_SIZE,
    variance_in_target: int = 0,
    clip: int = 0,
    scale_x: float = 1,
    scale_y: float = 1,
) -> tuple[Array]:
    """Return corner boxes in the shape of `offsets`, [N,B,4] or [N,B,C,4].

    `priors` is [1,2,B,4] or [N,2,B,4]: corner boxes, then variances, which multiply the offsets
    unless `variance_in_target`. `code` 0 adds the offsets to the corners, and 2 does so in units of
    the prior's size; 1 moves the centre and scales the size exponentially, and 3 is 1 with offsets
    in the order y, x, height, width. Boxes are clipped to 0..1 with `clip`, and then multiplied by
    `scale_x` and `scale_y`, which turns normalised boxes into pixels.
    """
    if offsets.ndim == 4:
        priors = priors[:, :, :, None]
    anchors, variances = priors[:, 0], priors[:, 1]
    moves = offsets.astype(np.float32)
    with np.errstate(all="ignore"):
        if code == Code.TF_CENTER:
            moves = moves[..., [1, 0, 3, 2]]
        if not variance_in_target:
            moves *= variances
        if code == Code.CORNER:
            boxes = anchors + moves
        elif code == Code.CORNER_SIZE:
            boxes = anchors + moves * np.tile(anchors[..., 2:] - anchors[..., :2], 2)
        else:
            boxes = move_centres(anchors, moves)
        if clip:
            boxes = clipped(boxes, 0, 1)
        return (boxes * np.array([scale_x, scale_y] * 2, np.float32),)


def move_centres(anchors: Array, moves: Array, max_log_scale: float = np.inf) -> Array:
    """Shift each anchor by `moves[:2]` of its size, and scale it by `exp(moves[2:])`."""
    half = np.float32(0.5)
    sizes = anchors[..., 2:] - anchors[..., :2]
    centres = moves[..., :2] * sizes + (anchors[..., :2] + half * sizes)
    reach = half * np.exp(np.minimum(moves[..., 2:], np.float32(max_log_scale))) * sizes
    return np.concatenate([centres - reach, centres + reach], axis=-1)


def clipped(boxes: Array, low: Any, high: Any) -> Array:
    """Clip boxes in FP32 to the bounds, which broadcast against them. NaN stays NaN."""
    return np.clip(boxes, np.asarray(low, np.float32), np.asarray(high, np.float32))
