"""The tensors that a client and a runner exchange through Triton.

A request carries any number of images: `data` holds their bytes and `table` a row for each. The
reply `found` is one buffer: a status and a count for each row, then every detection as six floats
(x1, y1, x2, y2 in the network's input, score, class), then each field that the manifest declares,
as the floats of every detection that gets it. A reader may stop before the fields.
The reply `runner`, sent only when requested, describes the runner as JSON. All are UINT8 [1, n].
"""

import json
import struct
import zlib
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
from math import prod
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime import contract
from detectd_runtime.fields.base import Field, Rows, WindowedField
from detectd_runtime.geometry import Rect
from detectd_runtime.geometry import mask_windows as mask_windows  # `Found.masks` are cut by it.
from detectd_runtime.jpeg_decoder import JpegDecoder
from detectd_runtime.manifest import Manifest, Precision, Record

DATA, TABLE, FOUND, RUNNER = "data", "table", "found", "runner"

# The fields of a row that are also inputs of the graph.
OPTION_TENSORS = tuple(contract.option_inputs(0))

_ROW = struct.Struct(f"<14i{len(contract.THRESHOLDS)}f{len(contract.SETTINGS)}i")
_option_columns = attrgetter(*contract.THRESHOLDS, *contract.SETTINGS)


class Form(IntEnum):
    PIXELS = 0
    JPEG = 1
    FRAME = 2  # Of a video that the runner decodes. See `video_wire` for these two.
    PACKET = 3


class Status(IntEnum):
    OK = 0
    SEND_PIXELS = 1  # This runner could not decode the JPEG, or does not have the frame.
    BAD_ROW = 2


class RunnerInfo(Record):
    device: Literal["cpu", "gpu"]
    precision: Precision
    decodes_jpeg: bool
    fingerprint: int = 0
    max_batch: int | None = None  # Of the engine, which may be less than the manifest asks for.
    jpeg_decoder: JpegDecoder | None = None  # None from a runner of an earlier release.
    decodes_video: bool = False


class Options(NamedTuple):
    confidence: float
    iou: float
    max_detections: int
    agnostic: bool = False
    multi_label: bool = False
    masks: bool = False
    classes: frozenset[int] | None = None


class Item(NamedTuple):
    """One image to run: a JPEG file, or rows of RGB bytes.

    `width` and `height` are as stored. `crop` is the part of the upright image to look at, and
    `placement` the part of the network's input that it is resized into.
    """

    data: bytes | memoryview
    form: Form
    width: int
    height: int
    orientation: int
    crop: Rect
    placement: Rect
    options: Options


class ItemResult(NamedTuple):
    """One item's detections, best first, and by kind the values of each field that it gets.

    Those are an array with a row for each detection or, for a windowed field, a list of windows.
    """

    status: Status
    detections: NDArray[np.float32]
    fields: dict[str, Rows]


class Found(NamedTuple):
    """An `ItemResult` with masks as its only field: each detection's `geometry.mask_windows`."""

    status: Status
    detections: NDArray[np.float32]
    masks: Sequence[NDArray[np.float32]] = ()


def fingerprint(manifest: Manifest) -> int:
    """Sum up what a client must know of a model to read its replies.

    A version number is not enough: a name can be removed and added again.
    """
    masks = manifest.masks and [manifest.masks.frame, manifest.masks.width, manifest.masks.height]
    facts: list[object] = [manifest.labels, manifest.width, manifest.height, manifest.resize, masks]
    # The sum of a model that format 1 can describe must stay as it is, for earlier clients.
    facts += [field.model_dump() for field in manifest.fields if field is not manifest.masks]
    return zlib.crc32(json.dumps(facts).encode())


@cache
def row_type(filter_words: int) -> np.dtype[np.void]:
    """The layout of a table row."""
    options = contract.option_inputs(filter_words)
    return np.dtype(
        [
            ("offset", "<i4"),
            ("length", "<i4"),
            ("form", "<i4"),
            ("size", "<i4", 2),
            ("orientation", "<i4"),
            ("crop", "<i4", 4),
            *((name, dtype, shape) for name, (dtype, shape) in options.items()),
        ]
    )


def pack_table(manifest: Manifest, items: Iterable[Item], offsets: Iterable[int]) -> bytes:
    """Return the table for items whose bytes start at these offsets of `data`."""
    every_class = b"\xff" * (4 * manifest.filter_words)
    parts = []
    for item, offset in zip(items, offsets, strict=True):
        data, form, width, height, orientation, crop, placement, options = item
        head = (offset, len(data), form, width, height, orientation)
        parts.append(_ROW.pack(*head, *crop, *placement, *_option_columns(options)))
        if options.classes is None:
            parts.append(every_class)
        else:
            bits = sum(1 << index for index in options.classes)
            parts.append(bits.to_bytes(len(every_class), "little"))
    return b"".join(parts)


def unpack_results(manifest: Manifest, items: Sequence[Item], reply: bytes) -> list[ItemResult]:
    """Split the `found` buffer into one result for each item."""
    summary = np.frombuffer(reply, "<i4", 2 * len(items)).reshape(-1, 2).tolist()
    floats = np.frombuffer(reply, "<f4", offset=8 * len(items))
    used = 6 * sum(count for _, count in summary)
    detections = floats[:used].reshape(-1, 6)
    results = []
    for status, count in summary:
        own, detections = detections[:count], detections[count:]
        results.append(ItemResult(Status(status), own, {}))
    for field in manifest.fields:
        for item, (_, own, values) in zip(items, results, strict=True):
            if field.option is None or getattr(item.options, field.option):
                values[field.kind], size = _read_field(manifest, field, own, floats[used:])
                used += size
    return results


def unpack_found(manifest: Manifest, items: Sequence[Item], reply: bytes) -> list[Found]:
    """Like `unpack_results`, for a reader that wants only boxes and masks."""
    return [
        Found(status, detections, fields.get("masks", []))
        for status, detections, fields in unpack_results(manifest, items, reply)
    ]


def _read_field(
    manifest: Manifest, field: Field, detections: NDArray[np.float32], floats: NDArray[np.float32]
) -> tuple[Rows, int]:
    """Return the values of these detections from the start of `floats`, and how many it took."""
    if not isinstance(field, WindowedField):
        size = len(detections) * prod(field.shape)
        return floats[:size].reshape(len(detections), *field.shape), size
    windows, end = [], 0
    for x1, y1, x2, y2 in field.windows(manifest, detections[:, :4]).tolist():
        start, end = end, end + (y2 - y1) * (x2 - x1)
        windows.append(floats[start:end].reshape(y2 - y1, x2 - x1))
    return windows, end
