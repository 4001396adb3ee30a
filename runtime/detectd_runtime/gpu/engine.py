"""A loaded TensorRT engine: its buffers, and a CUDA graph for each of a few batch sizes."""

from bisect import bisect_left
from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import tensorrt

from detectd_runtime.contract import PIXELS
from detectd_runtime.gpu import cuda, trt

_TYPES = {
    tensorrt.float32: np.float32,
    tensorrt.float16: np.float16,
    tensorrt.int32: np.int32,
    tensorrt.uint8: np.uint8,
}
_ALIGNMENT = 256


class Tensor(NamedTuple):
    shape: tuple[int, ...]  # At the largest batch.
    dtype: np.dtype[Any]
    offset: int

    @property
    def size(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Engine:
    def __init__(self, plan: bytes, stream: cuda.Stream, sizes: Iterable[int] = ()) -> None:
        """Load a plan to run on `stream`, ready for these batch sizes or else for a spread."""
        self._runtime = tensorrt.Runtime(trt.logger())
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise trt.failure("load the engine")
        self.stream = stream
        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        self.inputs = [n for n in names if engine.get_tensor_mode(n) == tensorrt.TensorIOMode.INPUT]
        self.max_batch: int = engine.get_tensor_profile_shape(self.inputs[0], 0)[2][0]

        self.tensors: dict[str, Tensor] = {}
        total = 0
        shapes = {n: (self.max_batch, *tuple(engine.get_tensor_shape(n))[1:]) for n in names}
        # In this order the small outputs are neighbours, as are the options, and each is one copy.
        for name in sorted(names, key=lambda n: (n in self.inputs, n == PIXELS, prod(shapes[n]))):
            shape = shapes[name]
            dtype = np.dtype(_TYPES[engine.get_tensor_dtype(name)])
            tensor = self.tensors[name] = Tensor(shape, dtype, total)
            total += -(-tensor.size // _ALIGNMENT) * _ALIGNMENT
        self._memory = cuda.DeviceBuffer(total)
        stream.clear(self._memory)
        self._scratch = cuda.DeviceBuffer(
            engine.device_memory_size_v2 if trt.MAJOR >= 11 else engine.device_memory_size
        )
        self._sizes = sorted(sizes) or _spread(self.max_batch)
        self._captures = [self._capture(size) for size in self._sizes]

    def address(self, name: str) -> int:
        return self._memory.address + self.tensors[name].offset

    def graph(self, count: int) -> cuda.Graph:
        """Return the run of the smallest prepared batch that holds `count` images."""
        return self._captures[bisect_left(self._sizes, count)][0]

    def context(self, size: int) -> Any:
        """Return a new execution context for batches of this size, bound to the buffers."""
        if trt.MAJOR >= 11:
            strategy = tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
            context = self._engine.create_execution_context(strategy)
        else:
            context = self._engine.create_execution_context_without_device_memory()
        if context is None:
            raise trt.failure("prepare the engine")
        context.device_memory = self._scratch.address
        for name, tensor in self.tensors.items():
            context.set_tensor_address(name, self.address(name))
            if name in self.inputs:
                context.set_input_shape(name, (size, *tensor.shape[1:]))
        return context

    def _capture(self, size: int) -> tuple[cuda.Graph, Any]:
        """A captured graph depends on its context's state, so each size has its own context."""
        context = self.context(size)

        def enqueue() -> None:
            if not context.execute_async_v3(self.stream.handle):
                raise trt.failure("run the engine")

        enqueue()  # The first run after a change of shape does work that cannot be captured.
        self.stream.synchronize()
        return cuda.Graph(self.stream, enqueue), context


def _spread(largest: int) -> list[int]:
    """Return batch sizes whose steps waste at most a ninth of a batch: 1, 2, …, 16, 18, 20, …"""
    sizes = [1]
    while sizes[-1] < largest:
        step = 1 << max(0, sizes[-1].bit_length() - 4)
        sizes.append(min(largest, sizes[-1] + step))
    return sizes
