"""The tensors that a client and a runner exchange through Triton.

A request carries any number of images: `data` holds their bytes and `table` a row for each. The
reply `found` is one buffer: a status and a count for each row, then every detection as six floats
(x1, y1, x2, y2 in the network's input, score, class), then the mask windows of the rows that asked.
The reply `runner`, sent only when requested, describes the runner as JSON. All are UINT8 [1, n].
"""

import json
import struct
import zlib
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.geometry import Rect, mask_windows
from detectd_runtime.manifest import Manifest, Precision, Record

DATA, TABLE, FOUND, RUNNER = "data", "table", "found", "runner"

# The fields of a row that are also inputs of the graph.
OPTION_TENSORS = ("placement", "thresholds", "settings", "class_filter")

_ROW = struct.Struct("<14i2f4i")


class Form(IntEnum):
    PIXELS = 0
    JPEG = 1


class Status(IntEnum):
    OK = 0
    SEND_PIXELS = 1  # This runner could not decode the JPEG.
    BAD_ROW = 2


class RunnerInfo(Record):
    device: Literal["cpu", "gpu"]
    precision: Precision
    decodes_jpeg: bool
    fingerprint: int = 0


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


class Found(NamedTuple):
    """One item's detections, best first, and their `mask_windows` if it asked for masks."""

    status: Status
    detections: NDArray[np.float32]
    masks: Sequence[NDArray[np.float32]] = ()


def fingerprint(manifest: Manifest) -> int:
    """Sum up what a client must know of a model to read its replies.

    A version number is not enough: a name can be removed and added again.
    """
    masks = manifest.masks and [manifest.masks.frame, manifest.masks.width, manifest.masks.height]
    facts = [manifest.labels, manifest.width, manifest.height, manifest.resize, masks]
    return zlib.crc32(json.dumps(facts).encode())


@cache
def row_type(filter_words: int) -> np.dtype[np.void]:
    """The layout of a table row."""
    return np.dtype(
        [
            ("offset", "<i4"),
            ("length", "<i4"),
            ("form", "<i4"),
            ("size", "<i4", 2),
            ("orientation", "<i4"),
            ("crop", "<i4", 4),
            ("placement", "<i4", 4),
            ("thresholds", "<f4", 2),
            ("settings", "<i4", 4),
            ("class_filter", "<i4", (filter_words,)),
        ]
    )


def pack_table(manifest: Manifest, items: Iterable[Item], offsets: Iterable[int]) -> bytes:
    """Return the table for items whose bytes start at these offsets of `data`."""
    every_class = b"\xff" * (4 * manifest.filter_words)
    parts = []
    for item, offset in zip(items, offsets, strict=True):
        data, form, width, height, orientation, crop, placement, options = item
        head = (offset, len(data), form, width, height, orientation)
        parts.append(_ROW.pack(*head, *crop, *placement, *options[:-1]))
        if options.classes is None:
            parts.append(every_class)
        else:
            bits = sum(1 << index for index in options.classes)
            parts.append(bits.to_bytes(len(every_class), "little"))
    return b"".join(parts)


def unpack_found(manifest: Manifest, items: Sequence[Item], reply: bytes) -> list[Found]:
    """Split the `found` buffer into one result for each item."""
    summary = np.frombuffer(reply, "<i4", 2 * len(items)).reshape(-1, 2).tolist()
    floats = np.frombuffer(reply, "<f4", offset=8 * len(items))
    next_mask = 6 * sum(count for _, count in summary)
    detections = floats[:next_mask].reshape(-1, 6)
    results = []
    for item, (status, count) in zip(items, summary, strict=True):
        own, detections = detections[:count], detections[count:]
        masks = []
        if item.options.masks and manifest.masks:
            for x1, y1, x2, y2 in mask_windows(manifest, manifest.masks, own[:, :4]).tolist():
                start, next_mask = next_mask, next_mask + (y2 - y1) * (x2 - x1)
                masks.append(floats[start:next_mask].reshape(y2 - y1, x2 - x1))
        results.append(Found(Status(status), own, masks))
    return results
