"""Chooses between the GPU and the CPU, and says why."""

import ctypes
from importlib.util import find_spec
from typing import Literal, NamedTuple

from detectd_runtime import libraries

OLDEST_CAPABILITY = (7, 5)


class DeviceError(Exception):
    """The GPU was asked for and cannot be used."""


class Choice(NamedTuple):
    device: Literal["cpu", "gpu"]
    reason: str
    gpus: int


def choose(requested: str) -> Choice:
    """Resolve `auto`, `cpu` or `gpu`, without creating a CUDA context."""
    if requested not in ("auto", "cpu", "gpu"):
        raise DeviceError(f"the device must be auto, cpu or gpu, not {requested!r}")
    if requested == "cpu":
        return Choice("cpu", "the CPU was asked for", 0)
    try:
        names = _check_gpus()
    except DeviceError as error:
        if requested == "gpu":
            raise
        return Choice("cpu", str(error), 0)
    return Choice("gpu", f"found {', '.join(names)}", len(names))


def _check_gpus() -> list[str]:
    """Return the GPUs' names, or raise with the first thing that the GPU runner lacks."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError("no usable GPU: the NVIDIA driver is not installed") from None
    for package, module in (("TensorRT", "tensorrt"), ("cuda-bindings", "cuda")):
        if find_spec(module) is None:
            raise DeviceError(f"{package} is not installed; install detectd's [gpu] extra")

    from detectd_runtime.gpu import cuda

    try:
        gpus = cuda.gpus()
    except cuda.CudaError as error:
        raise DeviceError(f"no usable GPU: {error}") from None
    for gpu in gpus:
        if gpu.capability < OLDEST_CAPABILITY:
            raise DeviceError(
                f"no usable GPU: {gpu.name} is older than Turing; "
                "CUDA_VISIBLE_DEVICES can select others"
            )
    for library in (libraries.plugins(), libraries.images()):
        if not library.is_file():
            raise DeviceError(
                f"the plugin library {library} is missing; run `detectd build-plugins`"
            )
    return [gpu.name for gpu in gpus]
