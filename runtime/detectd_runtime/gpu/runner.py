"""The GPU runner. Pixels never visit the host, and only detections come back."""

import os
from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.batch import Batch
from detectd_runtime.gpu import cuda
from detectd_runtime.gpu.engine import Engine
from detectd_runtime.gpu.images import Loader, MaskGatherer
from detectd_runtime.manifest import Manifest
from detectd_runtime.results import Results
from detectd_runtime.wire import OPTION_TENSORS, Status

_BAD_ROW = Status.BAD_ROW.value

# A lone image means an idle server, where waking from sleep would be a good part of the latency.
_SPIN_SECONDS = 0.002


class _Slot:
    """The host's side of one engine run."""

    def __init__(self, engine: Engine) -> None:
        self.options = engine.mirror(name for name in OPTION_TENSORS if name in engine.inputs)
        self.outputs = engine.mirror(("count", "boxes", "scores", "classes"))
        self.statuses = cuda.pinned(engine.max_batch, np.int32)
        self.done = cuda.Event()


class GpuRunner:
    """Runs a plan on the current GPU."""

    def __init__(self, plan: bytes, manifest: Manifest, sizes: Iterable[int] = ()) -> None:
        self._manifest = manifest
        self._stream = cuda.Stream()
        self._engine = engine = Engine(plan, self._stream, sizes)
        hardware = os.environ.get("DETECTD_HARDWARE_JPEG") != "0"
        self._loader = Loader(manifest, engine.address("pixels"), hardware=hardware)
        self.decodes_jpeg = self._loader.decodes_jpeg
        if manifest.masks:
            self._masks = MaskGatherer(engine.address("masks"), engine.tensors["masks"].shape)
        # With two slots, one run is decoded while the engine has the other. Masks allow only one,
        # since they are read from the engine's own buffer after its boxes have arrived.
        self._slots = deque(_Slot(engine) for _ in range(1 if manifest.masks else 2))

    def run(self, batch: Batch) -> Results:
        # A batch that raised may have left a run going, and a health check has no valid row, yet
        # must learn of a poisoned context.
        self._stream.synchronize()
        if not any(batch.valid):
            return Results.failed([Status.BAD_ROW] * len(batch.rows))
        parts = []
        running: deque[tuple[_Slot, NDArray[np.void]]] = deque()
        start, total = 0, len(batch.rows)
        while start < total:
            if len(running) == len(self._slots):
                parts.append(self._collect(*running.popleft()))
            self._slots.rotate()
            # Equal shares: 34 images overlap better as 17 and 17 than as 32 and 2.
            runs = -(-(total - start) // self._engine.max_batch)
            share = batch.part(start, start - (start - total) // runs)
            taken = self._submit(self._slots[0], share)
            running.append((self._slots[0], share.rows[:taken]))
            start += taken
        return Results.join(parts + [self._collect(*run) for run in running])

    def _submit(self, slot: _Slot, batch: Batch) -> int:
        stream = self._stream
        slot.statuses[: len(batch.rows)] = [0 if ok else _BAD_ROW for ok in batch.valid]
        taken = self._loader.load(batch, slot.statuses, stream)
        # Rows that only round the batch up are left with an empty class filter, and so no work.
        slot.options.block.fill(0)
        for name, array in slot.options.arrays.items():
            array[:taken] = batch.rows[name][:taken]
        stream.upload(slot.options.address, slot.options.block)
        self._engine.launch(taken)
        stream.download(slot.outputs.block, slot.outputs.address)
        slot.done.record(stream)
        return taken

    def _collect(self, slot: _Slot, rows: NDArray[np.void]) -> Results:
        slot.done.synchronize(_SPIN_SECONDS if len(rows) == 1 and self.decodes_jpeg else 0)
        results = Results.from_outputs(slot.statuses[: len(rows)], slot.outputs.arrays)
        windows = results.windows(self._manifest, rows)
        if windows is None:
            return results
        return results.with_masks(windows, self._masks.gather(windows, self._stream))
