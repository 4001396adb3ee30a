"""The image library's loader alone, which fills a network's input with no engine behind it."""

import ctypes
import weakref
from ctypes import byref, c_char_p, c_int, c_void_p

import numpy as np
from cuda.bindings import driver

from detectd_runtime import libraries
from detectd_runtime.batch import HEAD_WORDS
from detectd_runtime.gpu import cuda
from detectd_runtime.gpu.batch_loop import DECODERS, Canvas, check

# A source is an address, then the head of its table row from `length` on.
SOURCE = np.dtype([("address", "<u8"), ("words", "<i4", HEAD_WORDS - 1)], align=True)


def pinned(shape, dtype):
    """Return a zeroed array in page-locked memory, which kernels can also address."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    address = int(cuda.check(driver.cuMemAllocHost(size)))
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, driver.cuMemFreeHost, address).atexit = False
    array = np.frombuffer(memoryview(memory), dtype).reshape(shape)
    array.fill(0)
    return array


class Loader:
    """Fills the input tensor at device address `pixels` from a batch's rows."""

    def __init__(self, manifest, pixels, decoder):
        self._library, self._handle = ctypes.CDLL(str(libraries.images())), c_void_p()
        self._call("open", DECODERS.index(decoder), byref(self._handle))
        weakref.finalize(self, self._library.detectd_loader_close, self._handle).atexit = False
        self._canvas = Canvas(pixels, manifest.width, manifest.height, manifest.padding)

    def load(self, batch, statuses):
        """Start to decode as many rows as there is memory for, and return how many.

        `statuses` is page-locked, and rows that are not OK in it are skipped.
        """
        words = batch.rows.view(np.int32).reshape(len(batch.rows), -1)
        starts = np.array([buffer.ctypes.data for buffer in batch.buffers])
        sources, taken = np.empty(len(words), SOURCE), c_int()
        sources["address"] = starts[batch.owners] + words[:, 0]
        sources["words"] = words[:, 1:HEAD_WORDS]
        self._call("load", self._handle, sources.ctypes, len(words), statuses.ctypes, byref(taken))
        return taken.value

    def draw(self, stream):
        """Queue the resizing of what was loaded. The statuses are final once it has run."""
        self._call("draw", self._handle, byref(self._canvas), c_void_p(stream.handle))

    def _call(self, name, *arguments):
        function = getattr(self._library, f"detectd_loader_{name}")
        function.restype = c_char_p
        check(function(*arguments))
