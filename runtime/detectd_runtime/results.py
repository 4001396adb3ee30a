"""What a runner found in a run of table rows, and its packing as `found` buffers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectd_runtime import contract
from detectd_runtime.fields.base import Field, WindowedField
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Status

_NO_VALUES = np.empty(0, np.float32)


class FieldValues(NamedTuple):
    values: NDArray[np.float32]  # Flat.
    sizes: NDArray[np.int64]  # How many of them belong to each row.


class Results(NamedTuple):
    summary: NDArray[np.int32]  # A status and a count for each row.
    detections: NDArray[np.float32]
    fields: Sequence[FieldValues]  # In the manifest's order.

    @classmethod
    def failed(cls, manifest: Manifest, statuses: Sequence[int]) -> "Results":
        """Return the results of rows that were not run."""
        summary = np.array([(status, 0) for status in statuses], np.int32).reshape(-1, 2)
        nothing = FieldValues(_NO_VALUES, np.zeros(len(statuses), np.int64))
        return cls(summary, np.empty((0, 6), np.float32), [nothing] * len(manifest.fields))

    @classmethod
    def from_outputs(
        cls, manifest: Manifest, rows: NDArray[np.void], outputs: Mapping[str, NDArray[Any]]
    ) -> "Results":
        """Copy the used slots of a graph's outputs."""
        counts = outputs["count"].ravel()[: len(rows)].tolist()
        most = (slice(len(counts)), slice(max(counts)))
        columns = [np.atleast_3d(outputs[name][most]) for name in ("boxes", "scores", "classes")]
        slots = np.concatenate(columns, 2, dtype=np.float32)
        detections = np.concatenate([slots[row, :count] for row, count in enumerate(counts)])
        table = np.array([(Status.OK, count) for count in counts], np.int32)
        fields = [
            _read_field(manifest, field, table[:, 1] * asking(field, rows), outputs)
            for field in manifest.fields
        ]
        return cls(table, detections, fields)

    @classmethod
    def join(cls, parts: Sequence["Results"]) -> "Results":
        if len(parts) == 1:
            return parts[0]
        summaries, detections, fields = zip(*parts, strict=True)
        joined = [
            FieldValues(*map(np.concatenate, zip(*pieces, strict=True)))
            for pieces in zip(*fields, strict=True)
        ]
        return cls(np.concatenate(summaries), np.concatenate(detections), joined)

    def pack(self, sizes: Sequence[int]) -> Iterator[bytes]:
        """Yield the `found` buffer of each request, given how many rows each one has."""
        sections = [(self.detections, [0, *accumulate(self.summary[:, 1].tolist())])]
        sections += [(values, [0, *accumulate(own.tolist())]) for values, own in self.fields]
        for first, last in pairwise([0, *accumulate(sizes)]):
            own = [values[starts[first] : starts[last]].tobytes() for values, starts in sections]
            yield b"".join([self.summary[first:last].tobytes(), *own])


def asking(field: Field, rows: NDArray[np.void]) -> NDArray[np.bool_]:
    """Return which of a table's rows get a field."""
    if field.option is None:
        return np.ones(len(rows), np.bool_)
    return contract.option(rows["settings"], field.option).astype(np.bool_)


def _read_field(
    manifest: Manifest,
    field: Field,
    counts: NDArray[np.int32],
    outputs: Mapping[str, NDArray[Any]],
) -> FieldValues:
    """Return the values of the first `counts` detections of each row."""
    if not counts.any():
        return FieldValues(_NO_VALUES, np.zeros(len(counts), np.int64))
    rows, slots = np.nonzero(np.arange(counts.max()) < counts[:, None])
    if isinstance(field, WindowedField):
        windows = field.windows(manifest, outputs["boxes"][rows, slots])
        parts = [
            outputs[field.kind][row, slot, y1:y2, x1:x2].ravel()
            for row, slot, (x1, y1, x2, y2) in zip(rows, slots, windows, strict=True)
        ]
        sizes = np.bincount(rows, [len(part) for part in parts], len(counts)).astype(np.int64)
        return FieldValues(np.concatenate(parts, dtype=np.float32), sizes)
    values = outputs[field.kind][rows, slots]
    return FieldValues(values.ravel(), counts.astype(np.int64) * values[0].size)
