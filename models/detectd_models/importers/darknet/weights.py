"""Darknet's .weights files: a header, then each convolution's numbers in the cfg's order."""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detectd_models.errors import ModelError
from detectd_models.importers.darknet.cfg import Section

MAX_BYTES = 2_000_000_000  # An ONNX graph cannot pass 2 GiB.
EPSILON = 1e-5

Floats = NDArray[np.float32]


class Weights:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = path.stat().st_size
        if not 20 <= self._size <= MAX_BYTES:
            raise ModelError(f"{path} has {self._size:,} bytes; weights take from 20 to 2 GB")
        with path.open("rb") as file:
            major, minor = struct.unpack("<2I", file.read(8))
        if max(major, minor) >= 1000:
            raise ModelError(f"{path} does not start as Darknet weights do; did its download fail?")
        # The header ends with the count of images seen, which version 0.2 widened to 64 bits.
        self._offset = 20 if major * 10 + minor >= 2 else 16

    def convolution(self, section: Section, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """Return the next kernel and bias, with the section's batch norm folded into them."""
        normalised = section.flag("batch_normalize") or section.flag("cbn")
        bias, *statistics = self._take(section, (4 if normalised else 1, shape[0]))
        kernel = self._take(section, shape)
        if normalised:
            scale, mean, variance = statistics
            with np.errstate(all="ignore"):
                gain = scale / np.sqrt(variance + EPSILON)
                kernel, bias = kernel * gain[:, None, None, None], bias - mean * gain
        if not (np.isfinite(kernel).all() and np.isfinite(bias).all()):
            raise section.error(
                f"gets NaN, infinity or a negative variance from {self._path.name}, which is"
                " damaged or belongs to another cfg"
            )
        return kernel, bias

    def check_used_up(self, last: Section) -> None:
        if left := self._size - self._offset:
            raise last.error(
                f"is the last layer, but {self._path.name} has {left:,} bytes more than the layers"
                " take; those weights belong to another cfg"
            )

    def _take(self, section: Section, shape: tuple[int, ...]) -> Floats:
        start, count = self._offset, math.prod(shape)
        self._offset += 4 * count
        if self._offset > self._size:
            raise section.error(
                f"needs weights up to byte {self._offset:,}, but {self._path.name} ends at"
                f" {self._size:,}; it is truncated or belongs to another cfg"
            )
        return np.fromfile(self._path, "<f4", count, offset=start).reshape(shape)
