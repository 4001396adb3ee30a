"""Bilinear pooling of regions, each from the level of a pyramid that suits its size."""

from collections.abc import Sequence
from math import ceil, log2

import numpy as np

from detectd_runtime.operators.arithmetic import Array


def roi_align(
    rois: Array,
    count: Array,
    *levels: Array,
    height: int,
    width: int,
    scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: int = 0,
    canonical_size: float = 224,
    canonical_level: int = 4,
) -> tuple[Array]:
    """Return [N,R,C,height,width] in the features' type, zero past each image's count.

    `rois` is [N,R,4], corners in input pixels, and `count` [N,1]. The levels are [N,C,H,W], finest
    first, and `scales` gives each one's cells per input pixel. A region of `canonical_size` goes to
    the level of scale `2 ** -canonical_level`, and one level further for each doubling. A bin is
    the mean of `sampling_ratio` squared samples; with 0, of one for each cell that it spans, up to
    twice the map's side. `aligned` shifts regions by half a cell. All this is torchvision's
    `MultiScaleRoIAlign`. A region that is not finite gives zeros.
    """
    batch, channels = levels[0].shape[:2]
    pooled = np.zeros((batch, rois.shape[1], channels, height, width), levels[0].dtype)
    with np.errstate(all="ignore"):
        size = np.sqrt((rois[..., 2] - rois[..., 0]) * (rois[..., 3] - rois[..., 1]))
        octave = np.floor(canonical_level + np.log2(size / canonical_size) + np.float32(1e-6))
        chosen = np.fmin(np.fmax(octave + round(log2(scales[0])), 0), len(levels) - 1)
        chosen[~live(rois, count)] = -1
        for image, level in np.ndindex(batch, len(levels)):
            if not (slots := np.flatnonzero(chosen[image] == level)).size:
                continue
            cells = np.ascontiguousarray(levels[level][image].transpose(1, 2, 0), np.float32)
            corners = rois[image] * np.float32(scales[level]) - np.float32(0.5 * bool(aligned))
            sides = corners[:, 2:] - corners[:, :2]
            if not aligned:
                sides = np.maximum(sides, 1)
            for slot in slots:
                # Bilinear weights are separable, so two small products replace the gathers.
                (x, y), (wide, tall) = corners[slot, :2], sides[slot]
                rows, down = _weights(y, tall, height, cells.shape[0], sampling_ratio)
                columns, across = _weights(x, wide, width, cells.shape[1], sampling_ratio)
                window = cells[rows, columns]
                strips = down @ window.reshape(len(window), -1)
                bins = across @ strips.reshape(height, -1, channels)
                pooled[image, slot] = bins.transpose(2, 0, 1)
    return (pooled,)


def live(rois: Array, count: Array) -> Array:
    """Return [N,R]: which regions are within their image's count, and finite."""
    with np.errstate(all="ignore"):
        finite = np.isfinite(rois[..., 2:] - rois[..., :2]).all(axis=2)
    alive: Array = finite & (np.arange(rois.shape[1]) < count)
    return alive


def _weights(
    start: np.float32, length: np.float32, bins: int, side: int, sampling_ratio: int
) -> tuple[slice, Array]:
    """Return the cells that a region reads along one axis, and their weights in each bin."""
    step = length / np.float32(bins)
    samples = sampling_ratio or ceil(np.fmax(np.fmin(step, 2 * side), 0))
    if samples < 1:
        return slice(0, 1), np.zeros((bins, 1), np.float32)
    within = np.arange(0.5, samples, dtype=np.float32) * (step / np.float32(samples))
    points = (start + np.arange(bins, dtype=np.float32) * step)[:, None] + within
    inside = (points >= -1) & (points <= side)
    points = np.fmin(np.fmax(points, 0), side - 1)
    first, last = int(points.min()), ceil(points.max())
    tents = 1 - np.abs(points[..., None] - np.arange(first, last + 1, dtype=np.float32))
    weights = (np.maximum(tents, 0) * inside[..., None]).sum(axis=1) / np.float32(samples)
    return slice(first, last + 1), weights
