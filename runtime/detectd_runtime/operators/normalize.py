"""The L2 normalisation of ParseNet and SSD."""

import numpy as np

from detectd_runtime.operators.arithmetic import Array


def normalize(
    features: Array,
    scales: Array,
    *,
    across_spatial: int = 0,
    epsilon: float = 1e-10,
) -> tuple[Array]:
    """Return `features / sqrt(sum(features ** 2) + epsilon) * scales`, in the features' type.

    `features` is [N,C,H,W]. The sum runs over the channels of each cell, or with `across_spatial`
    over the whole image. `scales` holds one value, or one for each channel.
    """
    values = features.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        squares = np.square(values).sum((1, 2, 3) if across_spatial else 1, keepdims=True)
        result = values / np.sqrt(squares + np.float32(epsilon)) * scales.reshape(-1, 1, 1)
        return (result.astype(features.dtype, copy=False),)
