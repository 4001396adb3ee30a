"""One video, whatever its protocol: admit it, run its frames, and give their results in order."""

import asyncio
import gc
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from detectd.options import Options
from detectd.tracking import Sighting, Tracker
from detectd_gateway import options
from detectd_gateway.errors import RequestError, Unavailable
from detectd_gateway.pipeline import Pipeline
from detectd_gateway.results import Json
from detectd_gateway.settings import Settings
from detectd_gateway.tracking import identify
from detectd_gateway.triton import Catalog
from detectd_gateway.video.detecting import FrameDetector
from detectd_gateway.video.frames import Frame, Missed
from detectd_gateway.video.remote import RemoteDecoder
from detectd_gateway.video.rounds import Rounds
from detectd_gateway.video.switching import NewDecoder, SwitchingDecoder
from detectd_runtime.video_wire import Format

T = TypeVar("T")

# Decoded frames of one stream that are being worked on, or whose results wait to be sent.
_FRAMES_AHEAD = 4
_RETRY_SECONDS = 0.5
# The memory of videos that have ended is freed within this time.
_COLLECT_SECONDS = 0.5


class Stream:
    """One open video. It has a thread of its own, since reading may wait long for the sender."""

    def __init__(
        self,
        detector: FrameDetector,
        model: str,
        query: Options,
        new_decoder: NewDecoder,
        rounds: Rounds,
    ) -> None:
        self._detector, self._model, self._query = detector, model, query
        self.new_decoder, self.rounds = new_decoder, rounds
        self.thread = ThreadPoolExecutor(1, "video")
        self._tracker = Tracker()

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.thread.submit(work))

    async def results(
        self, frames: AsyncGenerator[Frame | Missed, None], track: bool, patience: float
    ) -> AsyncGenerator[Json | Missed, None]:
        """Yield each `schema.FrameResult` once it is ready, and then raise what `frames` raised.

        While the model is unavailable, a frame waits for `patience` seconds, and is then missed.
        """
        started: asyncio.Queue[asyncio.Task[Json | Missed] | None] = asyncio.Queue()
        room = asyncio.Semaphore(_FRAMES_AHEAD)

        async def read() -> None:
            async with aclosing(frames):
                async for frame in frames:
                    started.put_nowait(asyncio.create_task(self._detect(frame, patience)))
                    await room.acquire()

        reader = asyncio.create_task(read())
        reader.add_done_callback(lambda _: started.put_nowait(None))
        try:
            while task := await started.get():
                result = await task
                if track and not isinstance(result, Missed):
                    await self._identify(result)
                yield result
                room.release()
            await reader
        finally:
            left = [reader, *filter(None, (started.get_nowait() for _ in range(started.qsize())))]
            for each in left:
                each.cancel()
            await asyncio.gather(*left, return_exceptions=True)

    async def _detect(self, frame: Frame | Missed, patience: float) -> Json | Missed:
        if isinstance(frame, Missed):
            return frame
        clock = asyncio.get_running_loop().time
        deadline = clock() + patience
        while True:
            try:
                result = await self._detector.detect(self._model, self._query, frame.pixels)
                return {"frame": frame.number, "time": frame.time, **result}
            except Unavailable as error:
                if clock() >= deadline:
                    return Missed(frame.number, 1, error.with_traceback(None))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _identify(self, result: Json) -> None:
        found = result["detections"]
        sightings = [
            Sighting(tuple(each["box"].values()), each["score"], (each["class_id"], each["label"]))
            for each in found
        ]
        ids = await identify(self._tracker, sightings, result["time"], result["image"])
        identities = zip(found, ids, strict=True)
        result["detections"] = [{**each, "track_id": own} for each, own in identities if own]


class Streams:
    """The videos that one worker has open."""

    def __init__(self, catalog: Catalog, pipeline: Pipeline, settings: Settings) -> None:
        self._catalog, self._most = catalog, settings.max_videos
        self._max_megapixels = settings.max_video_megapixels
        self._detector = FrameDetector(catalog, pipeline)
        self._open, self._is_collection_due = 0, False
        self._rounds = Rounds()

    @contextmanager
    def open(self, name: str | None, query: Options) -> Iterator[Stream]:
        """Refuse, before any of it is read, a video that has wrong options or finds no room."""
        model = self._catalog.get(name)
        options.resolve(query, model.manifest)
        model.require_ready()
        if self._open >= self._most:
            raise Unavailable(
                f"the server is overloaded: it is at its limit of {self._most} videos"
            )
        remote = partial(self._open_remote, asyncio.get_running_loop(), model.name)
        decoder = partial(SwitchingDecoder, max_megapixels=self._max_megapixels, open_remote=remote)
        rounds = self._rounds if model.info.decodes_video else Rounds()
        stream = Stream(self._detector, model.name, query, decoder, rounds)
        self._open += 1
        try:
            yield stream
        finally:
            # A stream counts until its thread has let go of the decoder.
            ended = asyncio.wrap_future(stream.thread.submit(lambda: None))
            ended.add_done_callback(self._count_out)
            stream.thread.shutdown(wait=False)

    def _open_remote(
        self, loop: asyncio.AbstractEventLoop, name: str, form: Format, extradata: bytes
    ) -> RemoteDecoder | None:
        with suppress(RequestError):
            model = self._catalog.get(name)
            if model.state == "ready" and model.info.decodes_video:
                return RemoteDecoder(loop, model, form, extradata)
        return None

    def _count_out(self, _: object) -> None:
        self._open -= 1
        if not self._is_collection_due:
            self._is_collection_due = True
            asyncio.get_running_loop().call_later(_COLLECT_SECONDS, self._collect)

    def _collect(self) -> None:
        """PyAV's objects form cycles, and Python does not know that they hold megabytes."""
        self._is_collection_due = False
        gc.collect()
