"""Masks as pixels and as COCO's run lengths.

Both forms of a reply's mask pass through *flips*: the sorted positions, counting down each column
in turn, at which the mask changes between off and on.
"""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from detectd.schema import PolygonMask, RleMask

Mask = RleMask | PolygonMask


def columns(mask: Mask) -> tuple[int, NDArray[np.bool_]]:
    """Return the first column that the mask touches, and its pixels up to the last one."""
    height, flips = mask.size[0], _flips(mask)
    if not len(flips):
        return 0, np.zeros((height, 0), bool)
    first, end = int(flips[0]) // height, -(-int(flips[-1]) // height)
    runs = np.diff(flips, prepend=first * height, append=end * height)
    return first, np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height).T


def as_rle(mask: Mask) -> RleMask:
    """Return the mask as run lengths, the only form in which COCO can hold a hole."""
    if isinstance(mask, RleMask):
        return mask
    runs = np.diff(_flips(mask), prepend=0, append=mask.size[0] * mask.size[1])
    runs = np.trim_zeros(runs, "b")
    runs[3:] = runs[3:] - runs[1:-2]
    text = bytearray()
    for value in runs.tolist():
        while not -16 <= value < 16:
            text.append(48 + 32 + (value & 31))
            value >>= 5
        text.append(48 + (value & 31))
    return RleMask(size=mask.size, counts=text.decode())


def _flips(mask: Mask) -> NDArray[np.int64]:
    return _read_runs(mask) if isinstance(mask, RleMask) else _cross_edges(mask)


def _read_runs(mask: RleMask) -> NDArray[np.int64]:
    """A number is five bits a character, low bits first; 32 says more follow, 16 is the sign."""
    numbers, value, shift = [], 0, 0
    for code in mask.counts.encode():
        value |= ((code - 48) & 31) << shift
        shift += 5
        if not (code - 48) & 32:
            numbers.append(value - (1 << shift) if (code - 48) & 16 else value)
            value = shift = 0
    runs = np.array(numbers, np.int64)
    # From the fourth on, a run is stored as its difference from the one two before.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    if (runs < 0).any() or runs.sum() != mask.size[0] * mask.size[1]:
        raise ValueError(f"the mask's run lengths do not fill its size, {mask.size}")
    return runs.cumsum()[: len(runs) // 2 * 2]


def _cross_edges(mask: PolygonMask) -> NDArray[np.int64]:
    """A pixel is on if an odd number of edges pass above its centre."""
    height, width = mask.size
    rings = chain.from_iterable([part.exterior, *part.holes] for part in mask.polygons)
    edges = [(*ring[index - 1], *ring[index]) for ring in rings for index in range(len(ring))]
    x1, y1, x2, y2 = np.array(edges, np.float64).reshape(-1, 4).T
    first, end = np.ceil(np.sort([x1, x2], axis=0) - 0.5).clip(0, width).astype(np.int64)
    spans = end - first
    edge = np.repeat(np.arange(len(spans)), spans)
    column = np.arange(len(edge)) + (first + spans - spans.cumsum())[edge]
    y = y1[edge] + (column + 0.5 - x1[edge]) * (y2 - y1)[edge] / (x2 - x1)[edge]
    row = np.ceil(y - 0.5).clip(0, height).astype(np.int64)
    positions, times = np.unique(column * height + row, return_counts=True)
    flips: NDArray[np.int64] = positions[times % 2 == 1]
    return flips
