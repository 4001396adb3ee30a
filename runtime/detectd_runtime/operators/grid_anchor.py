"""The anchors of the SSD in TensorFlow's Object Detection API."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from detectd_runtime.operators.arithmetic import Array
from detectd_runtime.operators.prior_box import tile, with_variances


def grid_anchor(
    *levels: Array,
    min_scale: float = 0.2,
    max_scale: float = 0.95,
    aspect_ratios: Sequence[float] = (1, 2, 1 / 2, 3, 1 / 3),
    reduce_first: int = 1,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
) -> tuple[Array]:
    """Return the priors [1,2,B,4] of all levels: normalised corner boxes, then their variances.

    Only the shapes [N,C,H,W] of the levels are read. Their scales run evenly from `min_scale` to
    `max_scale`. A cell has a box for each aspect ratio, and a square between its level's scale and
    the next. With `reduce_first`, the first level has instead a square of 0.1 and ratios 2 and 1/2.
    """
    scales = [*np.linspace(min_scale, max_scale, len(levels)), 1.0]
    boxes = []
    for index, level in enumerate(levels):
        scale = scales[index]
        if index == 0 and reduce_first:
            shapes = [(0.1, 1.0), (scale, 2.0), (scale, 0.5)]
        else:
            shapes = [(scale, ratio) for ratio in aspect_ratios]
            shapes.append((sqrt(scale * scales[index + 1]), 1.0))
        sizes = np.array([(side * sqrt(ratio), side / sqrt(ratio)) for side, ratio in shapes])
        height, width = level.shape[2:]
        boxes.append(tile(sizes, width, height, (1 / width, 1 / height), 0.5))
    return (with_variances(np.concatenate(boxes), variances),)
