"""Darknet's [region] layer: YOLOv2 and YOLO9000."""

from collections.abc import Sequence

import numpy as np

from detectd_runtime.operators.arithmetic import Array, sigmoid, softmax, to_corners


def region(
    head: Array,
    parents: Array | None = None,
    *,
    classes: int,
    width: int,
    height: int,
    anchors: Sequence[float],
    tree_threshold: float = 0.0,
) -> tuple[Array, Array]:
    """Decode `head` [N, A * (5 + classes), H, W], of a network of `width` by `height`.

    `anchors` holds a width and a height in cells for each anchor. A score is objectness times the
    softmax over classes.

    `parents` INT32 [classes], a constant, makes the classes a tree: it holds each one's parent,
    which comes before it, or -1. Each run of classes with one parent has a softmax of its own, and
    a class's probability is the product along its path. With a `tree_threshold` over 0 (Darknet
    uses 0.5) a box has one class, which scores the objectness: the last whose probability is over
    the threshold, so the most specific, or failing that the likeliest of all.

    Returns `boxes` FLOAT [N,B,4], corners in pixels, and `scores` [N,B,classes] in the head's
    type. Boxes are in the order anchor, row, column.
    """
    batch, _, rows, columns = head.shape
    raw = head.reshape(batch, -1, 5 + classes, rows, columns).astype(np.float32, copy=False)
    sizes = np.array(anchors, np.float32).reshape(-1, 2, 1, 1)
    cell_y, cell_x = np.indices((rows, columns), np.float32)
    across, down = width / columns, height / rows
    with np.errstate(all="ignore"):
        x = (cell_x + sigmoid(raw[:, :, 0])) * across
        y = (cell_y + sigmoid(raw[:, :, 1])) * down
        size = sizes * np.exp(raw[:, :, 2:4])
        boxes = to_corners(x, y, size[:, :, 0] * across, size[:, :, 1] * down)
        logits = np.moveaxis(raw[:, :, 5:], 2, -1).reshape(batch, -1, classes)
        scores = softmax(logits) if parents is None else _tree(logits, parents, tree_threshold)
        scores *= sigmoid(raw[:, :, 4]).reshape(batch, -1, 1)
    return boxes.reshape(batch, -1, 4), scores.astype(head.dtype, copy=False)


def _tree(logits: Array, parents: Array, threshold: float) -> Array:
    starts = np.flatnonzero(np.diff(parents, prepend=-2))
    by_class = np.ascontiguousarray(logits.reshape(-1, len(parents)).T)
    for start, end in zip(starts, [*starts[1:], len(parents)], strict=True):
        above = by_class[parents[start]] if 0 <= parents[start] < start else 1
        by_class[start:end] = softmax(by_class[start:end].T).T * above
    if threshold > 0:
        over = by_class > threshold
        likeliest = np.nan_to_num(by_class, copy=False).argmax(0)
        chosen = np.where(over.any(0), len(parents) - 1 - over[::-1].argmax(0), likeliest)
        by_class = (np.arange(len(parents))[:, None] == chosen).astype(np.float32)
    return np.ascontiguousarray(by_class.T).reshape(logits.shape)
