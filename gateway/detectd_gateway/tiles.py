"""Cuts an image into overlapping tiles, and finds which of their detections are one object."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.geometry import Rect

Boxes = NDArray[np.float64]

_OVERLAP = 0.25
_SAME_OBJECT_IOU = 0.5
# A box this near a tile's inner edge, as a share of the tile's side, may go on beyond it.
_EDGE = 0.025


class Merged(NamedTuple):
    """One object: the detection that scored best, and those that make up its shape."""

    best: int
    parts: list[int]


def count(width: int, height: int, side: int) -> int:
    """Return the number of tiles, which is 0 for an image that fits in one."""
    return _along(width, side) * _along(height, side) if 0 < side < max(width, height) else 0


def crops(width: int, height: int, side: int) -> list[Rect]:
    """Return the whole image, then its tiles."""
    whole = Rect(0, 0, width, height)
    if not count(width, height, side):
        return [whole]
    size = min(side, width), min(side, height)
    return [whole] + [
        Rect(x, y, *size) for y in _starts(height, side) for x in _starts(width, side)
    ]


def merge(
    views: Sequence[Rect],
    view_of: NDArray[np.intp],
    boxes: Boxes,
    scores: NDArray[np.float32],
    classes: NDArray[np.float32],
    limit: int,
) -> list[Merged]:
    """Group the detections of `crops` into objects, best first.

    Each view has had its own NMS, so an object takes at most one detection from each. Its shape is
    that of the best detection that no seam cuts or, if every one is cut, all of them together.
    """
    corners = np.array([(x, y, x + w, y + h) for x, y, w, h in views], np.float64)
    seen = corners[view_of]
    margin = _EDGE * np.tile(seen[:, 2:] - seen[:, :2], 2)
    is_cut = ((np.abs(boxes - seen) <= margin) & (seen != corners[0])).any(axis=1)
    # What a detection can vouch for: its own tile if it is cut, and otherwise the whole image.
    known = np.where(is_cut[:, None], seen, corners[0])

    free = np.ones(len(boxes), np.bool_)
    objects: list[Merged] = []
    for best in np.argsort(-scores, kind="stable").tolist():
        if len(objects) == limit:
            break
        if not free[best]:
            continue
        free[best] = False
        others = np.flatnonzero(free & (classes == classes[best]) & (view_of != view_of[best]))
        parts, waiting = [], [best]
        while waiting:  # Follow the object from tile to tile.
            waiting.sort(key=lambda i: (is_cut[i], -scores[i]))
            part = waiting.pop(0)
            fit = _iou(_clip(boxes[part], known[others]), _clip(boxes[others], known[part]))
            (close,) = np.nonzero(fit > _SAME_OBJECT_IOU)
            close = others[close[np.argsort(-fit[close], kind="stable")]]
            joined = close[np.unique(view_of[close], return_index=True)[1]]
            free[joined] = False
            if not is_cut[part]:
                parts = [part]
                break
            parts.append(part)
            waiting += joined.tolist()
            others = others[~np.isin(view_of[others], view_of[joined])]
        objects.append(Merged(best, parts))
    return objects


def _along(length: int, side: int) -> int:
    return max(0, ceil((length - side) / (side * (1 - _OVERLAP)))) + 1


def _starts(length: int, side: int) -> list[int]:
    gaps = _along(length, side) - 1
    return [0] + [(length - side) * i // gaps for i in range(1, gaps + 1)]


def _clip(boxes: Boxes, frames: Boxes) -> Boxes:
    clipped: Boxes = np.minimum(
        np.maximum(boxes, frames[..., [0, 1, 0, 1]]), frames[..., [2, 3, 2, 3]]
    )
    return clipped


def _iou(a: Boxes, b: Boxes) -> NDArray[np.float64]:
    shared = _area(_clip(a, b))
    ratio: NDArray[np.float64] = shared / np.maximum(_area(a) + _area(b) - shared, 1e-9)
    return ratio


def _area(boxes: Boxes) -> NDArray[np.float64]:
    area: NDArray[np.float64] = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return area
