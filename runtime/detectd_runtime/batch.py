"""The rows of several requests as one batch, and the check that makes them safe to follow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Form

if TYPE_CHECKING:  # Only a runner that decodes video loads FFmpeg.
    from detectd_runtime.videos import Frame

LONGEST_SIDE = 65535  # JPEG's own limit.
HEAD_WORDS = 14  # A row's fields from `offset` to `placement`.


class Call(NamedTuple):
    """One request to Triton, as `wire` describes it."""

    data: NDArray[np.uint8]
    table: NDArray[np.void]
    frames: Sequence["Frame | None"] = ()  # For each row, if some row names a frame.


class Batch(NamedTuple):
    rows: NDArray[np.void]
    valid: list[bool]
    buffers: Sequence[NDArray[np.uint8]]
    owners: list[int]  # The buffer that each row points into.

    @classmethod
    def gather(cls, manifest: Manifest, calls: Sequence[Call]) -> "Batch":
        buffers, rows = [call.data for call in calls], np.concatenate([c.table for c in calls])
        owners = [i for i, call in enumerate(calls) for _ in range(len(call.table))]
        heads = rows.view(np.int32).reshape(len(rows), rows.itemsize // 4)[:, :HEAD_WORDS].tolist()
        valid = [
            _is_valid(manifest, head, len(buffers[owner]))
            for head, owner in zip(heads, owners, strict=True)
        ]
        return cls(rows, valid, buffers, owners)

    def part(self, start: int, stop: int) -> "Batch":
        rows, valid, buffers, owners = self
        return Batch(rows[start:stop], valid[start:stop], buffers, owners[start:stop])


def _is_valid(manifest: Manifest, head: list[int], available: int) -> bool:
    """Any client of Triton can write a table. The GPU runner has this rule in images/calls.cpp."""
    offset, length, form, width, height, orientation = head[:6]
    upright = (height, width) if orientation > 4 else (width, height)
    return (
        0 <= offset < offset + length <= available
        and (
            form in (Form.JPEG, Form.FRAME)
            or (form == Form.PIXELS and length == 3 * width * height)
        )
        and 1 <= orientation <= 8
        and max(width, height) <= LONGEST_SIDE
        and _is_inside(head[6:10], *upright)
        and _is_inside(head[10:14], manifest.width, manifest.height)
    )


def _is_inside(rectangle: list[int], width: int, height: int) -> bool:
    x, y, across, down = rectangle
    return 0 <= x < x + across <= width and 0 <= y < y + down <= height
