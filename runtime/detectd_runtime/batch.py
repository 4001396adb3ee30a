"""The rows of several requests as one batch, and the check that makes them safe to follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Form, row_type

LONGEST_SIDE = 65535  # JPEG's own limit.


class Batch(NamedTuple):
    rows: NDArray[np.void]
    valid: NDArray[np.bool_]
    buffers: Sequence[NDArray[np.uint8]]
    owners: NDArray[np.intp]  # The buffer that each row points into.

    @classmethod
    def gather(
        cls,
        manifest: Manifest,
        buffers: Sequence[NDArray[np.uint8]],
        tables: Sequence[NDArray[np.uint8]],
    ) -> "Batch":
        """Join requests, each a flat `data` buffer and a flat table of whole rows."""
        layout = row_type(manifest.filter_words)
        rows = np.concatenate(tables).view(layout)
        owners = np.repeat(np.arange(len(tables)), [len(t) // layout.itemsize for t in tables])
        available = np.array([len(buffer) for buffer in buffers])[owners]
        return cls(rows, _valid(manifest, rows, available), buffers, owners)

    def part(self, start: int, stop: int) -> "Batch":
        rows, valid, buffers, owners = self
        return Batch(rows[start:stop], valid[start:stop], buffers, owners[start:stop])


def _valid(
    manifest: Manifest, rows: NDArray[np.void], available: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Any client of Triton can write a table, and the GPU runner follows it with raw pointers."""
    offset, length, form = rows["offset"], rows["length"], rows["form"]
    orientation, size = rows["orientation"], rows["size"]
    upright = np.where(orientation[:, None] > 4, size[:, ::-1], size)
    valid: NDArray[np.bool_] = (
        (offset >= 0)
        & (length > 0)
        & (length <= available - offset)
        & ((form == Form.JPEG) | ((form == Form.PIXELS) & (length == 3 * size.prod(1, np.int64))))
        & (orientation >= 1)
        & (orientation <= 8)
        & (size <= LONGEST_SIDE).all(1)
        & _inside(rows["crop"], upright)
        & _inside(rows["placement"], np.array([manifest.width, manifest.height]))
    )
    return valid


def _inside(rectangles: NDArray[np.int32], sizes: NDArray[np.int32]) -> NDArray[np.bool_]:
    corner, extent = rectangles[:, :2].astype(np.int64), rectangles[:, 2:]
    inside: NDArray[np.bool_] = ((corner >= 0) & (extent > 0) & (corner + extent <= sizes)).all(1)
    return inside
