"""Max pooling of regions, as in Fast R-CNN."""

import numpy as np

from detectd_runtime.operators.arithmetic import Array
from detectd_runtime.operators.roi_align import live

# Corners are held to this many cells, so that the kernel's integers cannot overflow.
REACH = 1 << 22


def roi_pool(
    rois: Array,
    count: Array,
    features: Array,
    *,
    height: int,
    width: int,
    scale: float,
) -> tuple[Array]:
    """Return [N,R,C,height,width] in the features' type, zero past each image's count.

    `rois` is [N,R,4], corners in input pixels, and `count` [N,1]. `features` is [N,C,H,W] with
    `scale` cells per input pixel. Corners are rounded to cells, both of which belong to the region.
    A bin is the maximum of its cells that are not NaN, or zero if it lies off the map. A region
    that is not finite gives zeros.
    """
    batch, channels, rows, columns = features.shape
    pooled = np.zeros((batch, rois.shape[1], channels, height, width), features.dtype)
    cells = np.ascontiguousarray(features.transpose(0, 2, 3, 1))
    for image, slot in np.argwhere(live(rois, count)):
        with np.errstate(over="ignore"):
            corners = (rois[image, slot] * np.float32(scale)).clip(-REACH, REACH).astype(float)
        x1, y1, x2, y2 = np.trunc(corners + np.copysign(0.5, corners)).astype(int).tolist()
        across = _bins(x1, x2, width, columns)
        for y, down in _bins(y1, y2, height, rows).items():
            for x, span in across.items():
                window = cells[image, down, span]
                pooled[image, slot, :, y, x] = np.fmax.reduce(window, (0, 1), initial=-np.inf)
    return (pooled,)


def _bins(first: int, last: int, bins: int, side: int) -> dict[int, slice]:
    """Return the cells of each bin along one axis, leaving out the bins that have none."""
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * step
    starts = (np.floor(edges[:-1]).astype(int) + first).clip(0, side)
    ends = (np.ceil(edges[1:]).astype(int) + first).clip(0, side)
    return {int(i): slice(starts[i], ends[i]) for i in np.flatnonzero(starts < ends)}
