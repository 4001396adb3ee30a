"""The binding of the batch loop in `libdetectd_images.so`. Its structures follow images/model.h."""

import ctypes
import traceback
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from ctypes import (
    POINTER,
    byref,
    c_bool,
    c_char_p,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from functools import cache, partial
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from detectd_runtime import contract, libraries, wire
from detectd_runtime.batch import Call
from detectd_runtime.fields.base import WindowedField
from detectd_runtime.gpu import cuda, nvdec
from detectd_runtime.jpeg_decoder import JpegDecoder
from detectd_runtime.manifest import Manifest

if TYPE_CHECKING:  # The decoders can be tested without TensorRT.
    from detectd_runtime.gpu.engine import Engine

DECODERS: tuple[JpegDecoder, ...] = ("cpu", "cuda", "engines")  # As images/loader.h numbers them.

_FindWindows = ctypes.CFUNCTYPE(c_bool, c_size_t, POINTER(c_float), c_size_t, POINTER(c_int))
_Finish = ctypes.CFUNCTYPE(None, c_uint64, c_void_p, POINTER(c_size_t), c_char_p)

# The batches that are running, by their tickets. Their calls' memory is kept until they end.
_Running = dict[int, tuple[Future[list[bytes]], Sequence[Call], "ctypes.Array[_Call]"]]


class Canvas(ctypes.Structure):
    _fields_ = (
        ("pixels", c_void_p),
        ("width", c_int),
        ("height", c_int),
        ("padding", ctypes.c_uint8 * 3),
    )


class _Span(ctypes.Structure):
    _fields_ = (("items", c_void_p), ("size", c_size_t))


class _Call(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("size", c_size_t),
        ("table", c_void_p),
        ("rows", c_size_t),
        ("surfaces", c_void_p),
    )


class _Tensor(ctypes.Structure):
    _fields_ = (("address", c_void_p), ("row_size", c_size_t))


class _Option(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("column", c_size_t))


class _Field(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("column", c_int64), ("plane_width", c_size_t))


class _Model(ctypes.Structure):
    _fields_ = (
        ("canvas", Canvas),
        ("table_row_size", c_size_t),
        ("options", _Span),
        *((name, _Tensor) for name in ("count", "boxes", "scores", "classes")),
        ("fields", _Span),
        ("find_windows", _FindWindows),
        ("runs", _Span),
        ("stream", c_void_p),
    )


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(libraries.images()))
    for name, arguments in {
        "open": [POINTER(_Model), c_int, c_size_t, _Finish, POINTER(c_void_p)],
        "close": [c_void_p],
        "warm_up": [c_void_p, POINTER(_Call), c_size_t],
        "submit": [c_void_p, POINTER(_Call), c_size_t, c_uint64],
    }.items():
        function = getattr(library, f"detectd_loop_{name}")
        function.argtypes, function.restype = arguments, c_char_p
    return library


def _error(message: bytes) -> cuda.CudaError:
    kind = cuda.OutOfMemoryError if message == b"out of memory" else cuda.CudaError
    return kind(message.decode())


def check(message: bytes | None) -> None:
    if message:
        raise _error(message)


class BatchLoop:
    """Threads of the library's own, which take batches from their calls to their replies."""

    def __init__(
        self, engine: "Engine", manifest: Manifest, decoder: JpegDecoder, threads: int
    ) -> None:
        self._running: _Running = {}
        self._tickets, self._handle = count(), c_void_p()
        model, finish = _describe(engine, manifest), _Finish(partial(_finish, self._running))
        number = DECODERS.index(decoder)
        check(_library().detectd_loop_open(model, number, threads, finish, byref(self._handle)))
        self.close = weakref.finalize(self, _close, self._handle, engine, model, finish)
        self.close.atexit = False

    def warm_up(self, calls: Sequence[Call]) -> None:
        """Run the calls on every thread's memory. No batch may have been submitted."""
        check(_library().detectd_loop_warm_up(self._handle, _pointers(calls), len(calls)))

    def submit(self, calls: Sequence[Call]) -> Future[list[bytes]]:
        ticket, replies = next(self._tickets), Future[list[bytes]]()
        pointers = _pointers(calls)
        self._running[ticket] = replies, calls, pointers
        check(_library().detectd_loop_submit(self._handle, pointers, len(calls), ticket))
        return replies


def _close(handle: c_void_p, *_in_use: object) -> None:
    """Wait for the running batches. The further arguments only keep what they use alive."""
    _library().detectd_loop_close(handle)


def _finish(running: _Running, ticket: int, address: int, ends: Any, error: bytes | None) -> None:
    replies, calls, _ = running.pop(ticket)
    if error:
        replies.set_exception(_error(error))
        return
    joined = ctypes.string_at(address, ends[len(calls) - 1])
    replies.set_result([joined[start:end] for start, end in pairwise([0, *ends[: len(calls)]])])


def _find_windows(manifest: Manifest, index: int, boxes: Any, count: int, windows: Any) -> bool:
    """The gateway cuts a reply by the same method, so the library does not have one of its own."""
    field = cast(WindowedField, manifest.fields[index])
    try:
        found = field.windows(manifest, np.ctypeslib.as_array(boxes, (count, 4)))
        np.ctypeslib.as_array(windows, (count, 4))[:] = found
    except Exception:  # It cannot pass through the library.
        traceback.print_exc()
        return False
    return True


def _span(kind: Any, items: Sequence[Any]) -> _Span:
    """The cast makes the span keep the array alive."""
    return _Span(ctypes.cast((kind * len(items))(*items), c_void_p), len(items))


def _pointers(calls: Sequence[Call]) -> "ctypes.Array[_Call]":
    """The array keeps the surfaces alive."""
    items = (_Call * len(calls))()
    for item, (data, rows, frames) in zip(items, calls, strict=True):
        item.data, item.size = data.ctypes.data, len(data)
        item.table, item.rows = rows.ctypes.data, len(rows)
        if frames:
            surfaces = ctypes.create_string_buffer(nvdec.surfaces(frames).tobytes())
            item.surfaces = ctypes.cast(surfaces, c_void_p)
    return items


def _describe(engine: "Engine", manifest: Manifest) -> _Model:
    row = wire.row_type(manifest.filter_words)
    columns = {name: place[1] for name, place in (row.fields or {}).items()}

    def tensor(name: str) -> _Tensor:
        return _Tensor(engine.address(name), engine.tensors[name].size // engine.max_batch)

    def setting(name: str | None) -> int:
        return columns["settings"] + 4 * contract.SETTINGS.index(name) if name else -1

    options = [(tensor(n), columns[n]) for n in wire.OPTION_TENSORS if n in engine.inputs]
    fields = [
        (tensor(f.kind), setting(f.option), f.shape[-1] if isinstance(f, WindowedField) else 0)
        for f in manifest.fields
    ]
    runs = [engine.graph(size).handle for size in range(1, engine.max_batch + 1)]
    return _Model(
        Canvas(engine.address(contract.PIXELS), manifest.width, manifest.height, manifest.padding),
        row.itemsize,
        _span(_Option, options),
        *map(tensor, ("count", "boxes", "scores", "classes")),
        _span(_Field, fields),
        _FindWindows(partial(_find_windows, manifest)),
        _span(c_void_p, runs),
        engine.stream.handle,
    )
