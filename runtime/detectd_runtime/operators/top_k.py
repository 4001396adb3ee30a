"""The best scores of each image, or of each class of each image."""

import numpy as np

from detectd_runtime.operators.arithmetic import Array
from detectd_runtime.operators.ranking import best_first


def top_k(
    scores: Array, thresholds: Array, *, k: int, per_class: int = 0
) -> tuple[Array, Array, Array]:
    """Sort the `scores` [N,B,C] that are strictly over `thresholds[n,0]`, and keep the first `k`.

    Returns `count` INT32 [N,G], `scores` FLOAT [N,G,k] and `indices` INT32 [N,G,k]. With
    `per_class`, G is C and an index is b; without, G is 1 and an index is b * C + c.
    """
    values = scores.astype(np.float32, copy=False)
    groups = values.transpose(0, 2, 1) if per_class else values.reshape(len(values), 1, -1)
    count = np.zeros(groups.shape[:2], np.int32)
    best = np.zeros((*count.shape, k), np.float32)
    indices = np.zeros(best.shape, np.int32)
    for image, group in np.ndindex(count.shape):
        row = groups[image, group]
        over = np.flatnonzero(row > thresholds[image, 0])
        chosen = over[next(best_first(row[over], k), over[:0])]
        count[image, group] = len(chosen)
        best[image, group, : len(chosen)] = row[chosen]
        indices[image, group, : len(chosen)] = chosen
    return count, best, indices
