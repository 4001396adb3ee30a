"""TensorFlow's bilinear crops."""

import numpy as np

from detectd_runtime.operators.arithmetic import Array
from detectd_runtime.operators.roi_align import live


def crop_and_resize(
    rois: Array,
    count: Array,
    features: Array,
    *,
    height: int,
    width: int,
    extrapolation: float = 0,
) -> tuple[Array]:
    """Return [N,R,C,height,width] in the features' type, zero past each image's count.

    `rois` is [N,R,4] in TensorFlow's form: y1, x1, y2, x2, where 0 and 1 are the centres of the
    first and last cells of `features` [N,C,H,W]. The outer samples lie on the region's edges, and
    one that falls off the map is `extrapolation`. A region that is not finite gives zeros.
    """
    batch, channels, rows, columns = features.shape
    crops = np.zeros((batch, rois.shape[1], channels, height, width), features.dtype)
    cells = np.ascontiguousarray(features.transpose(0, 2, 3, 1), np.float32)
    with np.errstate(all="ignore"):
        for image, slot in np.argwhere(live(rois, count)):
            y1, x1, y2, x2 = rois[image, slot]
            *ys, down, rows_inside = _samples(y1, y2, height, rows)
            left, right, across, columns_inside = _samples(x1, x2, width, columns)
            top, bottom = (
                _blend(cells[image][np.ix_(y, left)], cells[image][np.ix_(y, right)], across)
                for y in ys
            )
            crop = _blend(top, bottom, down[:, None]).transpose(2, 0, 1)
            crops[image, slot] = np.where(
                rows_inside[:, None] & columns_inside, crop, extrapolation
            )
    return (crops,)


def _samples(start: np.float32, end: np.float32, size: int, side: int) -> list[Array]:
    """Return each sample's two cells, its way from one to the other, and if it is on the map."""
    last = np.float32(side - 1)
    if size > 1:
        step = (end - start) * last / np.float32(size - 1)
        points = start * last + np.arange(size, dtype=np.float32) * step
    else:
        points = np.array([np.float32(0.5) * (start + end) * last])
    inside = (points >= 0) & (points <= last)
    points[~inside] = 0
    low = np.floor(points)
    return [low.astype(int), np.ceil(points).astype(int), (points - low)[:, None], inside]


def _blend(near: Array, far: Array, way: Array) -> Array:
    blended: Array = near + (far - near) * way
    return blended
