"""ONNX's ScatterND, without a reduction."""

from math import prod

import numpy as np

from detectd_runtime.operators.arithmetic import Array


def scatter_nd(data: Array, indices: Array, updates: Array) -> tuple[Array]:
    """Return `data` with the slices that `indices` names replaced by `updates`.

    `indices` is [...,k], and `updates` has the shape `indices.shape[:-1] + data.shape[k:]`. A
    negative index counts from the end. Two cases that ONNX leaves open are settled: of several
    updates to one slice the last wins, and an update out of range is skipped.
    """
    depth = indices.shape[-1]
    sides = np.array(data.shape[:depth])
    places = indices.reshape(-1, depth)
    sources = np.flatnonzero(((places >= -sides) & (places < sides)).all(axis=1))[::-1]
    targets = np.ravel_multi_index(tuple((places[sources] % sides).T), data.shape[:depth])
    targets, latest = np.unique(targets, return_index=True)
    length = prod(data.shape[depth:])
    result = data.copy()
    result.reshape(-1, length)[targets] = updates.reshape(-1, length)[sources[latest]]
    return (result,)
