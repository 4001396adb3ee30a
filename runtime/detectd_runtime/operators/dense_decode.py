"""The heads of exported detectors: one row of numbers for each candidate box."""

from collections.abc import Sequence

import numpy as np

from detectd_runtime.operators.arithmetic import Array, sigmoid, softmax, to_corners

NONE, SIGMOID, SOFTMAX = range(3)


def dense_decode(
    head: Array,
    logits: Array | None = None,
    *,
    classes: int,
    channels_first: int = 0,
    objectness: int = 0,
    activation: int = NONE,
    corners: int = 0,
    normalized: int = 0,
    strides: Sequence[int] = (),
    width: int = 0,
    height: int = 0,
) -> tuple[Array, Array]:
    """Split `head` [N,B,D], or [N,D,B] with `channels_first`, into boxes and scores.

    A row is a box, an objectness if `objectness`, `classes` scores, and any further channels, which
    are skipped. If `logits` is given, in the same layout, the row after the box is read from it.
    `activation` is 0 for none, 1 for a sigmoid of the objectness and scores, or 2 for a softmax
    over the scores and all further channels (DETR's last is "no object").

    A box is a centre and a size, or with `corners` x1, y1, x2, y2. With `normalized` it is a
    fraction of `width` and `height`. With `strides` it is YOLOX's: rows follow the cells of a grid
    of ceil(width / stride) by ceil(height / stride) for each stride, a centre is
    (xy + cell) * stride and a size e^wh * stride.

        YOLOv5, v7       objectness=1
        YOLOv8, 11       channels_first=1
        YOLOX            objectness=1, strides=[8, 16, 32], width, height
        DETR             logits, activation=2, normalized=1, width, height
        RT-DETR, D-FINE  logits, activation=1, normalized=1, width, height

    Returns `boxes` FLOAT [N,B,4], corners in pixels, and `scores` [N,B,classes], in the type of
    the tensor that held them. Rows keep their order, so NMS's `indices` find mask coefficients.
    """
    if channels_first:
        head, logits = head.swapaxes(1, 2), None if logits is None else logits.swapaxes(1, 2)
    rest = head[..., 4:] if logits is None else logits
    with np.errstate(all="ignore"):
        x, y, w, h = np.moveaxis(head[..., :4], -1, 0).astype(np.float32, order="C")
        if strides:
            cell_x, cell_y, stride = np.hstack([_cells(width, height, step) for step in strides])
            x, y = (x + cell_x) * stride, (y + cell_y) * stride
            w, h = np.exp(w) * stride, np.exp(h) * stride
        if normalized:
            x, y, w, h = x * width, y * height, w * width, h * height
        boxes = np.stack([x, y, w, h], -1) if corners else to_corners(x, y, w, h)
        scores = _scores(rest.astype(np.float32, copy=False), classes, objectness, activation)
        return boxes, np.ascontiguousarray(scores, rest.dtype)


def _cells(width: int, height: int, stride: int) -> Array:
    y, x = np.indices((-(-height // stride), -(-width // stride)), np.float32).reshape(2, -1)
    return np.stack([x, y, np.full_like(x, stride)])


def _scores(rest: Array, classes: int, objectness: int, activation: int) -> Array:
    first = int(bool(objectness))
    if activation == SOFTMAX:
        scores = softmax(rest[..., first:])[..., :classes]
    else:
        scores = rest[..., first : first + classes]
    if activation == SIGMOID:
        scores = sigmoid(scores)
    if objectness:
        scores = scores * (sigmoid(rest[..., :1]) if activation == SIGMOID else rest[..., :1])
    return scores
