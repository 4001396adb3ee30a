"""The few CUDA driver calls that detectd makes, checked, with objects that free themselves."""

import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver


class CudaError(RuntimeError):
    pass


class OutOfMemoryError(CudaError):
    pass


def check(result: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its error."""
    if result[0]:
        full = result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (OutOfMemoryError if full else CudaError)(result[0].name)
    return result[1] if len(result) == 2 else result[1:]


def use(index: int = 0) -> None:
    """Make a GPU current on this thread, for TensorRT and our libraries too."""
    check(driver.cuInit(0))
    device = check(driver.cuDeviceGet(index))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))


def current_context() -> Any:
    return check(driver.cuCtxGetCurrent())


def enter(context: Any) -> None:
    """Make another thread's context current on this one."""
    check(driver.cuCtxSetCurrent(context))


def _free_with(owner: object, free: Callable[[Any], object], handle: Any) -> None:
    weakref.finalize(owner, free, handle).atexit = False


class DeviceBuffer:
    def __init__(self, size: int) -> None:
        self.size = size
        self.address = int(check(driver.cuMemAlloc(max(size, 1))))
        _free_with(self, driver.cuMemFree, self.address)


class Stream:
    def __init__(self) -> None:
        self.raw = check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.handle = int(self.raw)
        _free_with(self, driver.cuStreamDestroy, self.raw)

    def clear(self, buffer: DeviceBuffer) -> None:
        check(driver.cuMemsetD8Async(buffer.address, 0, buffer.size, self.raw))

    def synchronize(self) -> None:
        check(driver.cuStreamSynchronize(self.raw))


class Graph:
    """The work that `enqueue` puts on a stream, captured to be launched with one call."""

    def __init__(self, stream: Stream, enqueue: Callable[[], object]) -> None:
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        check(driver.cuStreamBeginCapture(stream.raw, mode))
        try:
            enqueue()
        finally:
            captured = driver.cuStreamEndCapture(stream.raw)
        graph = check(captured)
        executable = check(driver.cuGraphInstantiate(graph, 0))
        self.handle = int(executable)
        check(driver.cuGraphDestroy(graph))
        _free_with(self, driver.cuGraphExecDestroy, executable)
