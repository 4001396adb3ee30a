"""Decodes an image on the CPU, to upright 8-bit RGB. All of it blocks, so it runs in threads."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import pillow_heif
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from detectd_gateway.errors import Malformed, NotAnImage, TooLarge
from detectd_gateway.images.header import Header

Pixels = NDArray[np.uint8]

# Pillow knows dozens more, some of which run other programs.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftypavi[fs]",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
# libjpeg warns of these in sound files from some cameras. Its other warnings mean lost pixels.
_HARMLESS = re.compile("extraneous bytes|Invalid SOS parameters|JFIF revision|Adobe color|ICC")
_TRANSPOSED = {5: 1, 6: 2, 7: 3, 8: 4}
_FLIPS = {2: 1, 3: -1, 4: 0}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def configure(max_pixels: int) -> None:
    """Set up this process's image libraries."""
    Image.MAX_IMAGE_PIXELS = max_pixels
    warnings.filterwarnings("ignore", module="PIL")  # They are about callers' files.
    cv2.setNumThreads(1)  # Requests are what runs in parallel.


def read_header(data: bytes) -> Header:
    with _opened(data) as image:
        return Header(*image.size)


def decode(data: bytes, header: Header) -> Pixels:
    """Animations give their first frame. Alpha is dropped, as training pipelines drop it."""
    if header.decoder != "pillow":
        return _turn_upright(_decode_jpeg(data), header.orientation)
    with _opened(data) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("I", "F") or image.mode.startswith("I;16"):
            return np.dstack([_to_8_bits(np.asarray(image))] * 3)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if not data:
        raise Malformed("the image is empty")
    kind = next((name for name, magic in _SIGNATURES.items() if re.match(magic, data, re.S)), None)
    if kind is None:
        raise NotAnImage(f"the upload is not an image in a known format: {', '.join(_SIGNATURES)}")
    try:
        with Image.open(io.BytesIO(data), formats=list(_SIGNATURES)) as image:
            yield image
    except Image.DecompressionBombError:
        limit = (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise TooLarge(f"the {kind} image is over the limit of {limit:g} megapixels") from None
    except UnidentifiedImageError:
        raise Malformed(f"the {kind} image's header is truncated or damaged") from None
    except Exception as error:  # Each of Pillow's decoders fails in ways of its own.
        raise Malformed(f"the {kind} image is truncated or damaged: {error}".strip()) from None


def _decode_jpeg(data: bytes) -> Pixels:
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(data, "RGB")
    except ValueError as error:
        if not _HARMLESS.search(str(error)):
            raise Malformed(f"the JPEG is truncated or damaged: {error}") from None
        # Even when told to be lenient, simplejpeg refuses a file for a warning about its header.
        with _opened(data) as image:
            pixels = np.array(image.convert("RGB"))
    return pixels


def _turn_upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation in _TRANSPOSED:
        pixels, orientation = np.asarray(cv2.transpose(pixels)), _TRANSPOSED[orientation]
    if orientation in _FLIPS:
        cv2.flip(pixels, _FLIPS[orientation], pixels)
    return pixels


def _to_8_bits(grey: NDArray[np.uint16] | NDArray[np.float32]) -> Pixels:
    """Pillow's own conversion clips deep grey at 255, which leaves a white picture."""
    levels = np.nan_to_num(grey).clip(0, 1) * 255 if grey.dtype.kind == "f" else grey // 256
    return levels.clip(0, 255).astype(np.uint8)
