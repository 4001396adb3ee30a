"""The GPU runner. Pixels never visit the host, and only detections come back."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from detectd_runtime import jpeg_decoder
from detectd_runtime.batch import Call
from detectd_runtime.gpu import cuda, nvdec
from detectd_runtime.gpu.batch_loop import BatchLoop
from detectd_runtime.gpu.engine import Engine
from detectd_runtime.manifest import Manifest
from detectd_runtime.probe import probe
from detectd_runtime.wire import Form

# A thread copies its batch's files, waits for their decoding and sends the replies, so it takes
# several to keep the GPU busy. Processes would not do, since they take turns on the GPU.
THREADS = 6


class GpuRunner:
    """Runs a plan on the current GPU. Several batches decode at once, and share the engine."""

    def __init__(
        self, plan: bytes, manifest: Manifest, sizes: Iterable[int] = (), threads: int = THREADS
    ) -> None:
        self.jpeg_decoder = jpeg_decoder.choose()
        self.videos = nvdec.open_videos()
        engine = Engine(plan, cuda.Stream(), sizes)
        self._loop = BatchLoop(engine, manifest, self.jpeg_decoder, threads)
        form = Form.PIXELS if self.jpeg_decoder == "cpu" else Form.JPEG
        # Two images alternate, because neighbouring rows of one image would share its memory.
        self._loop.warm_up(probe(manifest, [row % 2 for row in range(engine.max_batch)], form))

    def submit(self, calls: Sequence[Call]) -> Future[list[bytes]]:
        return self._loop.submit([*map(self.videos.with_frames, calls)] if self.videos else calls)

    def close(self) -> None:
        self._loop.close()
        if self.videos:
            self.videos.close()
