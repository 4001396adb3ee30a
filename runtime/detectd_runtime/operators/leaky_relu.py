"""Leaky ReLU, for graphs that name it as a plugin. TensorRT's own fuses with a convolution."""

import numpy as np

from detectd_runtime.operators.arithmetic import Array


def leaky_relu(features: Array, *, slope: float = 0.01) -> tuple[Array]:
    """Return `features`, of any shape, with the negative values multiplied by `slope`."""
    values = features.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        return (np.where(values < 0, values * np.float32(slope), values).astype(features.dtype),)
