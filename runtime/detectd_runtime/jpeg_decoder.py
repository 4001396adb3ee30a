"""Chooses the decoder that the GPU runner uses for JPEG files."""

import ctypes
import os
from typing import Literal

from detectd_runtime import libraries
from detectd_runtime.driver import DeviceError

# `cpu` leaves every file to the gateway's workers.
JpegDecoder = Literal["cpu", "cuda", "engines"]

DESCRIPTIONS: dict[JpegDecoder, str] = {
    "cpu": "JPEG files are decoded on the CPU, since DETECTD_HARDWARE_JPEG is 0",
    "cuda": "JPEG files are decoded on the GPU, by the CUDA decoder",
    "engines": "JPEG files are decoded on the GPU, by its JPEG engines",
}


def requested() -> JpegDecoder:
    if os.environ.get("DETECTD_HARDWARE_JPEG") == "0":
        return "cpu"
    match os.environ.get("DETECTD_JPEG_DECODER", "").strip().lower() or "auto":
        case "auto" | "cuda":  # It serves more images than the engines, even where there are some.
            return "cuda"
        case "engines":
            return "engines"
        case other:
            raise DeviceError(f"DETECTD_JPEG_DECODER must be auto, engines or cuda, not {other!r}")


def choose() -> JpegDecoder:
    """Return the decoder for the current GPU, or for the first if this thread has none."""
    wanted = requested()
    if wanted == "engines" and not has_engines():
        raise DeviceError(
            "DETECTD_JPEG_DECODER is engines, but this GPU has no JPEG engines that detectd may "
            "use; a container needs the `video` driver capability for them"
        )
    return wanted


def has_engines() -> bool:
    try:
        return bool(ctypes.CDLL(str(libraries.images())).detectd_has_jpeg_engines())
    except (OSError, AttributeError) as error:
        raise DeviceError(f"{error}; run `detectd build-plugins`") from None
