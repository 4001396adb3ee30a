"""Runs decoded frames through the pipeline, a few at a time, since they share it with photos."""

import asyncio
from weakref import WeakKeyDictionary

from detectd.options import Options
from detectd_gateway.images.items import GpuFrame
from detectd_gateway.images.orientation import Pixels
from detectd_gateway.images.threads import Group
from detectd_gateway.pipeline import Pipeline
from detectd_gateway.results import Json
from detectd_gateway.triton import Catalog, ServedModel

# The frames of all of a worker's videos that may be in one model's queue. A photo waits behind no
# more than these, however many videos are open.
_QUEUED_ON_GPU, _QUEUED_ON_CPU = 32, 2


class FrameDetector:
    def __init__(self, catalog: Catalog, pipeline: Pipeline) -> None:
        self._catalog, self._pipeline = catalog, pipeline
        self._all_frames = Group()
        self._turns: WeakKeyDictionary[ServedModel, asyncio.Semaphore] = WeakKeyDictionary()

    async def detect(self, name: str, query: Options, pixels: Pixels | GpuFrame) -> Json:
        """Return a `schema.Result`."""
        model = self._catalog.get(name)
        if model not in self._turns:
            on_gpu = model.info.device == "gpu"
            self._turns[model] = asyncio.Semaphore(_QUEUED_ON_GPU if on_gpu else _QUEUED_ON_CPU)
        async with self._turns[model]:
            with self._all_frames.joined():
                return await self._pipeline.detect_pixels(name, query, pixels)
