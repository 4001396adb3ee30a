"""Darknet's [yolo] layers: YOLOv3, v4 and their relatives."""

from collections.abc import Sequence

import numpy as np

from detectd_runtime.operators.arithmetic import Array, sigmoid, to_corners


def yolo_decode(
    *heads: Array,
    classes: int,
    width: int,
    height: int,
    anchors: Sequence[float],
    scale_x_y: Sequence[float] = (1.0,),
    new_coords: int = 0,
) -> tuple[Array, Array]:
    """Decode `heads`, each [N, A * (5 + classes), H, W], of a network of `width` by `height`.

    `anchors` holds a width and a height in pixels for each anchor of each head, in order: a cfg's
    masks are already applied. `scale_x_y` has one value, or one for each head. With `new_coords`
    the heads have already been through the logistic function, as in Darknet, and a size is
    (2t)^2 anchors instead of e^t.

    Returns `boxes` FLOAT [N,B,4], corners in pixels, and `scores` [N,B,classes], objectness times
    class, in the heads' type. Boxes are in the order head, anchor, row, column.
    """
    sizes = np.array(anchors, np.float32).reshape(-1, 2, 1, 1)
    scales = np.broadcast_to(np.array(scale_x_y, np.float32), len(heads))
    batch, total = len(heads[0]), sum(head[0].size for head in heads) // (5 + classes)
    boxes = np.empty((batch, total, 4), np.float32)
    scores = np.empty((batch, total, classes), heads[0].dtype)
    start = 0
    for head, scale in zip(heads, scales, strict=True):
        rows, columns = head.shape[2:]
        raw = head.reshape(batch, -1, 5 + classes, rows, columns).astype(np.float32, copy=False)
        own, sizes = np.split(sizes, [raw.shape[1]])
        end = start + len(own) * rows * columns
        active = raw if new_coords else sigmoid(raw)
        cell_y, cell_x = np.indices((rows, columns), np.float32)
        with np.errstate(all="ignore"):
            offsets = (active[:, :, :2] - 0.5) * scale + 0.5
            x = (cell_x + offsets[:, :, 0]) * (width / columns)
            y = (cell_y + offsets[:, :, 1]) * (height / rows)
            size = own * ((2 * raw[:, :, 2:4]) ** 2 if new_coords else np.exp(raw[:, :, 2:4]))
            corners = to_corners(x, y, size[:, :, 0], size[:, :, 1])
            product = np.moveaxis(active[:, :, 5:] * active[:, :, 4:5], 2, -1)
            boxes[:, start:end] = corners.reshape(batch, -1, 4)
            scores[:, start:end] = product.reshape(batch, -1, classes)
        start = end
    return boxes, scores
