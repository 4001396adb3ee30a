"""The CPU runner."""

import os
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import onnx

from detectd_runtime import host_tensors, passes, quantisation
from detectd_runtime.batch import Batch, Call
from detectd_runtime.interpreter import Interpreter
from detectd_runtime.jpeg_decoder import JpegDecoder
from detectd_runtime.manifest import Manifest
from detectd_runtime.results import Results
from detectd_runtime.wire import Form, Status

if TYPE_CHECKING:
    from detectd_runtime.videos import Videos


class CpuRunner:
    """Runs one image at a time: a CPU gains nothing from a batch, and memory stays small."""

    jpeg_decoder: JpegDecoder = "cpu"
    videos: "Videos | None" = None

    def __init__(self, folder: Path, manifest: Manifest, instances: int = 1) -> None:
        cv2.setNumThreads(1)
        threads = max(1, len(os.sched_getaffinity(0)) // instances)
        self._manifest = manifest
        # INT8 is for TensorRT. Here its rounding would only cost time and accuracy.
        model, _ = quantisation.remove(onnx.load(folder / "graph.onnx"))
        self._interpreter = Interpreter(passes.for_cpu(model), threads)

    def submit(self, calls: Sequence[Call]) -> Future[list[bytes]]:
        batch = Batch.gather(self._manifest, calls)
        parts = [self._run_one(batch.part(i, i + 1)) for i in range(len(batch.rows))]
        results = Results.join(parts) if parts else Results.failed(self._manifest, [])
        replies = Future[list[bytes]]()
        replies.set_result(list(results.pack([len(call.table) for call in calls])))
        return replies

    def close(self) -> None:
        """No batch outlasts its `submit`."""

    def _run_one(self, image: Batch) -> Results:
        if not image.valid[0]:
            return Results.failed(self._manifest, [Status.BAD_ROW])
        if image.rows["form"][0] != Form.PIXELS:
            return Results.failed(self._manifest, [Status.SEND_PIXELS])
        feeds = host_tensors.feeds(self._manifest, image.buffers[image.owners[0]], image.rows)
        return Results.from_outputs(self._manifest, image.rows, self._interpreter.run(feeds))
