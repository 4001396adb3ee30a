"""The plugin library's C interface: its table, and its kernels on raw pointers."""

import ctypes
import json
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TYPES = [np.dtype(name) for name in ("float32", "float16", "int32")]


class KernelError(ValueError):
    pass


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("type", c_int32), ("rank", c_int32), ("shape", c_int64 * 8))


class _Attribute(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("values", POINTER(c_double)), ("count", c_int32))


class _Call(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("attributes", POINTER(_Attribute)),
        ("inputs", POINTER(_Tensor)),
        ("attribute_count", c_int32),
        ("input_count", c_int32),
        ("output_count", c_int32),
        ("outputs", _Tensor * 8),
        ("workspace_bytes", c_size_t),
        ("workspace", c_void_p),
    )


class Library:
    """Loading it needs no GPU, and registers its plugins if it was built with TensorRT."""

    def __init__(self, path: Path) -> None:
        self.native = ctypes.CDLL(str(path))
        for name in ("operators", "plan", "run"):
            getattr(self.native, f"detectd_{name}").restype = c_char_p
        rows = json.loads(self.native.detectd_operators())
        self.operators: dict[str, dict[str, Any]] = {row["name"]: row for row in rows}


class Kernel:
    """An operator, checked against its attributes and its inputs' layouts."""

    def __init__(
        self, library: Library, name: str, attributes: Mapping[str, Any], inputs: Sequence[Layout]
    ) -> None:
        self._native = library.native
        lists = {key: np.ravel(value).tolist() for key, value in attributes.items()}
        given = [
            _Attribute(key.encode(), (c_double * len(values))(*values), len(values))
            for key, values in lists.items()
        ]
        tensors = [
            _Tensor(None, TYPES.index(item.dtype), len(item.shape), item.shape) for item in inputs
        ]
        self._call = call = _Call(
            name.encode(),
            (_Attribute * len(given))(*given),
            (_Tensor * len(tensors))(*tensors),
            len(given),
            len(tensors),
        )
        _check(self._native.detectd_plan(ctypes.byref(call)))
        self.workspace_bytes: int = call.workspace_bytes
        self.outputs = [
            Layout(tuple(output.shape[: output.rank]), TYPES[output.type])
            for output in call.outputs[: call.output_count]
        ]

    def enqueue(
        self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, stream: int
    ) -> None:
        """Queue the kernel, given device addresses and a CUDA stream's handle."""
        call = self._call
        tensors = call.inputs[: call.input_count] + call.outputs[: call.output_count]
        for tensor, address in zip(tensors, [*inputs, *outputs], strict=True):
            tensor.data = address
        call.workspace = workspace
        _check(self._native.detectd_run(ctypes.byref(call), c_void_p(stream)))


def _check(failure: bytes | None) -> None:
    if failure is not None:
        raise KernelError(failure.decode())
