"""The default boxes of Caffe's SSD."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from detectd_runtime.operators.arithmetic import Array


def prior_box(
    features: Array,
    *,
    input_width: int,
    input_height: int,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    flip: int = 1,
    clip: int = 0,
    step_x: float = 0,
    step_y: float = 0,
    offset: float = 0.5,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
) -> tuple[Array]:
    """Return priors [1,2,H*W*P,4]: normalised corner boxes, then their variances.

    Only the shape [N,C,H,W] of `features` is read. Sizes and steps are in input pixels, and a step
    of 0 spreads the cells over the input. For each minimum size a cell has its square, the square
    of the geometric mean with its maximum size, and a box for each distinct aspect ratio (width
    over height) and, with `flip`, its inverse. The priors of several maps concatenate on axis 2.
    """
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, size in enumerate(min_sizes):
        sizes.append((size, size))
        if max_sizes:
            mean = sqrt(size * max_sizes[index])
            sizes.append((mean, mean))
        sizes += [(size * sqrt(ratio), size / sqrt(ratio)) for ratio in ratios[1:]]

    height, width = features.shape[2:]
    step = (step_x / input_width or 1 / width, step_y / input_height or 1 / height)
    boxes = tile(np.array(sizes) / (input_width, input_height), width, height, step, offset)
    return (with_variances(boxes.clip(0, 1) if clip else boxes, variances),)


def tile(sizes: Array, width: int, height: int, step: tuple[float, float], offset: float) -> Array:
    """Return the corners [H*W*P,4] of P boxes, given as width and height, around each cell."""
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 1, 2)
    centres = (cells + offset) * step
    return np.dstack([centres - sizes / 2, centres + sizes / 2]).reshape(-1, 4)


def with_variances(boxes: Array, variances: Sequence[float]) -> Array:
    """Return boxes [B,4] as priors [1,2,B,4]."""
    return np.array([[boxes, np.broadcast_to(variances, boxes.shape)]], np.float32)
