"""NVDEC, the GPU's video decoder, as FFmpeg drives it.

So a video is parsed, ordered and described by the same code on the GPU as on the CPU.
"""

import ctypes
import os
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, cast

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext
from cuda.bindings import driver
from numpy.typing import NDArray

from detectd_runtime.gpu import cuda
from detectd_runtime.video_wire import MATRICES
from detectd_runtime.videos import Frame, Videos

# As in images/surface.h.
SURFACE = np.dtype(
    [
        ("planes", "<u8", 2),
        ("pitches", "<i4", 2),
        ("size", "<i4", 2),
        ("bits", "<i4"),
        ("black", "<i4"),
        ("gains", "<i4", 5),
    ],
    align=True,
)

# No video is opened with less memory free, so that videos do not take what photos need.
_SPARE_BYTES = 2**30


def open_videos() -> Videos | None:
    """Return the decoders of the current GPU, or None if they are turned off or out of reach."""
    if os.environ.get("DETECTD_HARDWARE_VIDEO") == "0":
        return None
    try:
        ctypes.CDLL("libnvcuvid.so.1")  # A container has it only with the `video` capability.
    except OSError:
        return None
    return Videos(partial(_new_context, cuda.current_context()))


def surfaces(frames: Sequence[Frame | None]) -> NDArray[np.void]:
    """Describe frames to the resize kernel. A missing one has no size, and so fits no row."""
    described = np.zeros(len(frames), SURFACE)
    for index, frame in enumerate(frames):
        if frame:
            form, planes = frame.format, frame.decoded.planes
            described[index] = (
                [plane.buffer_ptr for plane in planes],
                [plane.line_size for plane in planes],
                (form.width, form.height),
                form.bits,
                0 if form.full_range else 16,
                _gains(form.matrix, form.full_range, form.bits),
            )
    return described


@cache
def _gains(matrix: int, full_range: bool, bits: int) -> list[int]:
    red, blue = MATRICES[matrix]
    green = 1 - red - blue
    luma, chroma = (1.0, 1.0) if full_range else (255 / 219, 255 / 224)
    from_cr, from_cb = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma
    gains = [from_cr, -from_cb * blue / green, -from_cr * red / green, from_cb]
    if bits == 8:
        return [round(gain * 2**13) for gain in (luma, *gains)]
    return [int(luma * 2**16), *(round(gain / luma * 2**16) for gain in gains)]


def _new_context(cuda_context: Any, codec: str) -> VideoCodecContext:
    cuda.enter(cuda_context)
    if cuda.check(driver.cuMemGetInfo())[0] < _SPARE_BYTES:
        raise cuda.OutOfMemoryError("the GPU's memory is nearly full")
    # FFmpeg would refuse the primary context by that name, for not having the flags that it wants.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    hardware = HWAccel("cuda", allow_software_fallback=False, options=options, is_hw_owned=True)
    context = cast(VideoCodecContext, av.CodecContext.create(codec, "r", hardware))
    if not context.is_hwaccel:
        raise cuda.CudaError(f"this build of PyAV cannot decode {codec} on a GPU")
    return context
