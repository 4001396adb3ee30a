"""The last step of Mask R-CNN: each detection's mask for its own class."""

import numpy as np

from detectd_runtime.operators.arithmetic import Array, sigmoid


def mask_select(
    logits: Array,
    classes: Array,
    count: Array,
    *,
    first_class: int = 0,
) -> tuple[Array]:
    """Return probabilities [N,K,h,w]: the sigmoid of plane `classes + first_class` of `logits`.

    `logits` is [N,K,C,h,w], `classes` [N,K] and `count` [N,1]. `first_class` is 1 when the logits
    begin with a background plane. A slot past the count, or with no such plane, is zero.
    """
    planes = classes.astype(np.int64) + first_class
    wanted = (np.arange(classes.shape[1]) < count) & (planes >= 0) & (planes < logits.shape[2])
    images, slots = np.nonzero(wanted)
    masks = np.zeros((*classes.shape, *logits.shape[3:]), np.float32)
    masks[wanted] = sigmoid(logits[images, slots, planes[wanted]].astype(np.float32))
    return (masks,)
