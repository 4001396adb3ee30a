"""What a runner found in a run of table rows, and its packing as `found` buffers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.geometry import mask_windows
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Status

_NO_MASKS = np.empty(0, np.float32)


class Windows(NamedTuple):
    """The masks to send: each one's row, its slot in that row, and its cells as x1, y1, x2, y2."""

    rows: NDArray[np.intp]
    slots: NDArray[np.intp]
    cells: NDArray[np.int32]

    @property
    def areas(self) -> NDArray[np.int64]:
        areas: NDArray[np.int64] = (self.cells[:, 2:] - self.cells[:, :2]).prod(1, np.int64)
        return areas


class Results(NamedTuple):
    summary: NDArray[np.int32]  # A status and a count for each row.
    detections: NDArray[np.float32]
    masks: NDArray[np.float32]
    mask_sizes: NDArray[np.int64]  # How many of `masks` belong to each row.

    @classmethod
    def failed(cls, statuses: Sequence[int]) -> "Results":
        """Return the results of rows that were not run."""
        summary = np.array([(status, 0) for status in statuses], np.int32).reshape(-1, 2)
        return cls(
            summary, np.empty((0, 6), np.float32), _NO_MASKS, np.zeros(len(statuses), np.int64)
        )

    @classmethod
    def from_outputs(
        cls, statuses: NDArray[np.int32], outputs: Mapping[str, NDArray[Any]]
    ) -> "Results":
        """Copy the used slots of a graph's outputs, masks aside. Failed rows keep none."""
        pairs = zip(statuses.tolist(), outputs["count"].ravel().tolist(), strict=False)
        summary = [(status, count if status == Status.OK else 0) for status, count in pairs]
        most = (slice(len(summary)), slice(max(count for _, count in summary)))
        columns = [np.atleast_3d(outputs[name][most]) for name in ("boxes", "scores", "classes")]
        slots = np.concatenate(columns, 2, dtype=np.float32)
        detections = np.concatenate([slots[row, :count] for row, (_, count) in enumerate(summary)])
        return cls(
            np.array(summary, np.int32), detections, _NO_MASKS, np.zeros(len(summary), np.int64)
        )

    @classmethod
    def join(cls, parts: Sequence["Results"]) -> "Results":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def windows(self, manifest: Manifest, rows: NDArray[np.void]) -> Windows | None:
        """Return the masks that these rows asked for, if any."""
        if manifest.masks is None:
            return None
        counts = self.summary[:, 1]
        owners, slots = np.nonzero(np.arange(counts.max()) < counts[:, None])
        asked = rows["settings"][owners, 3] != 0
        if not asked.any():
            return None
        cells = mask_windows(manifest, manifest.masks, self.detections[asked, :4])
        return Windows(owners[asked], slots[asked], cells)

    def with_masks(self, windows: Windows, values: NDArray[np.float32]) -> "Results":
        sizes = np.bincount(windows.rows, windows.areas, len(self.summary)).astype(np.int64)
        return self._replace(masks=values, mask_sizes=sizes)

    def pack(self, sizes: Sequence[int]) -> Iterator[bytes]:
        """Yield the `found` buffer of each request, given how many rows each one has."""
        detections = [0, *accumulate(self.summary[:, 1].tolist())]
        masks = [0, *accumulate(self.mask_sizes.tolist())]
        for first, last in pairwise([0, *accumulate(sizes)]):
            yield (
                self.summary[first:last].tobytes()
                + self.detections[detections[first] : detections[last]].tobytes()
                + self.masks[masks[first] : masks[last]].tobytes()
            )
