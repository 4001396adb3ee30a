"""One model's queue in one worker. Whatever is waiting goes to Triton in a single call.

A call costs the host several times what an image does. So an image is sent at once only if no call
is in flight. Otherwise it waits for a reply, or until enough images are queued to be worth a call.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from detectd_gateway import metrics
from detectd_gateway.errors import Unavailable
from detectd_gateway.triton.channel import REGION_BYTES
from detectd_runtime.wire import Item

MOST_CALLS = 3

# Without shared memory a call costs the worker and Triton more, so it waits for more images.
IMAGES_WORTH_A_CALL = 4
IMAGES_WORTH_A_GRPC_CALL = 16

# A call cannot be taken back when its callers leave, and they all wait for its last image.
CALL_SECONDS = 0.1

# The queue holds a second's work. It takes more, for the sake of a slow model's clients, up to
# `SLOW_QUEUE` requests or `LONGEST_WAIT` seconds.
QUEUE_SECONDS = 1
SLOW_QUEUE = 96
LONGEST_WAIT = 45

# The queue's length is recorded at each call, and at most this often as images join it.
_METRIC_SECONDS = 0.01

Result = TypeVar("Result")
Call = Callable[[Sequence[Item], float], Awaitable[list[Result]]]


class Pace:
    """The seconds that an image has lately taken, while there was work to do."""

    def __init__(self) -> None:
        self._seconds, self._images = 0.01, 1.0
        self._last_reply = 0.0
        self.per_image = self._seconds / self._images
        self.at_best = math.inf  # The model's own time, with no wait for the worker or Triton.

    def record(self, started: float, images: int) -> None:
        now = time.monotonic()
        self._seconds = 0.95 * self._seconds + now - max(started, self._last_reply)
        self._images = 0.95 * self._images + images
        self._last_reply = now
        self.at_best = min(self.at_best, (now - started) / images)
        self.per_image = self._seconds / self._images

    def patience(self, images: int) -> float:
        """How long a call may take, behind other workers' calls, before it counts as stalled."""
        return 15 + 40 * self.per_image * images


@dataclass(slots=True)
class _Job:
    """One request's images. Those before `taken` have left the queue."""

    future: asyncio.Future[list[Any]]
    items: Sequence[Item]
    results: list[Any]
    missing: int
    queued: float
    taken: int = 0


class Batcher(Generic[Result]):
    """Requests take turns, so one with many tiles holds up another by only half a call."""

    def __init__(
        self,
        call: Call[Result],
        max_batch: int,
        model: str = "",
        version: str = "",
        most_calls: int = MOST_CALLS,
        worth_a_call: int = IMAGES_WORTH_A_CALL,
    ) -> None:
        self.pace = Pace()
        self.last_success = -math.inf
        self._call, self._max_batch, self._most_calls = call, max_batch, most_calls
        self._worth_a_call = worth_a_call
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[_Job] = deque()
        self._images = 0  # Of those jobs, still waiting.
        self._calls: set[asyncio.Task[None]] = set()
        self._scheduled = False
        self._length_metric, self._wait_metric = metrics.queue_series(model, version)
        self._length_shown = 0.0

    def check_room(self, has_tiles: bool = False) -> None:
        """Raise if a new request would wait too long."""
        if self._is_full(has_tiles):
            self._jobs = deque(job for job in self._jobs if not job.future.done())
            self._images = sum(len(job.items) - job.taken for job in self._jobs)
            if self._is_full(has_tiles):
                raise Unavailable(f"overloaded: {self._images} images are already waiting")

    def submit(self, items: Sequence[Item]) -> asyncio.Future[list[Result]]:
        """Queue one request's images. If their version is replaced, they fail as `Superseded`."""
        future, count, now = self._loop.create_future(), len(items), time.monotonic()
        self._jobs.append(_Job(future, items, [None] * count, count, now))
        self._images += count
        if now - self._length_shown > _METRIC_SECONDS or count > 1:
            self._length_shown = now
            self._length_metric.set(self._images)
        if not self._scheduled and self._should_send():
            # The requests that this turn of the loop has yet to read can share the call.
            self._scheduled = True
            self._loop.call_soon(self._dispatch)
        return future

    def _is_full(self, has_tiles: bool) -> bool:
        """One image waits for a turn of each request before it, and tiles for all their images."""
        if has_tiles and self._images * self.pace.per_image > LONGEST_WAIT:
            return True
        wait = len(self._jobs) * self.pace.per_image
        return wait > (QUEUE_SECONDS if len(self._jobs) >= SLOW_QUEUE else LONGEST_WAIT)

    def _call_size(self) -> int:
        return max(
            1, min(self._max_batch, int(CALL_SECONDS / min(self.pace.at_best, self.pace.per_image)))
        )

    def _should_send(self) -> bool:
        if not self._calls:
            return bool(self._jobs)
        if len(self._calls) >= self._most_calls:
            return False
        return self._images >= self._worth_a_call or self._images >= self._call_size()

    def _dispatch(self) -> None:
        self._scheduled = False
        while self._should_send():
            if entries := self._take():
                self._calls.add(self._loop.create_task(self._send(entries)))
        self._length_metric.set(self._images)

    def _take(self) -> list[tuple[_Job, int]]:
        """Take one call's images off the queue, dropping those whose caller has gone."""
        entries: list[tuple[_Job, int]] = []
        most, size, previous = self._call_size(), 0, None
        # Tiles that go together share their JPEG's bytes, and its decoding.
        turn = max(1, most // 2)
        while self._jobs and len(entries) < most:
            job = self._jobs.popleft()
            if job.future.done():
                self._images -= len(job.items) - job.taken
                continue
            for item in job.items[job.taken : job.taken + min(turn, most - len(entries))]:
                if item.data is not previous:
                    size, previous = size + len(item.data), item.data
                    if entries and size > REGION_BYTES:
                        # If it has had no turn yet, it opens the next call.
                        (self._jobs.append if entries[-1][0] is job else self._jobs.appendleft)(job)
                        return entries
                entries.append((job, job.taken))
                job.taken += 1
                self._images -= 1
            if job.taken < len(job.items):
                self._jobs.append(job)
        return entries

    async def _send(self, entries: list[tuple[_Job, int]]) -> None:
        started = time.monotonic()
        self._wait_metric.observe(started - min(job.queued for job, _ in entries))
        items = [job.items[index] for job, index in entries]
        try:
            results = await self._call(items, self.pace.patience(len(items)))
        except Exception as error:
            self.last_success = -math.inf  # So the next health check runs a real image.
            # Those still waiting would meet the same end, only later.
            for job in (*(job for job, _ in entries), *self._jobs):
                if not job.future.done():
                    job.future.set_exception(error)
            self._jobs.clear()
            self._images = 0
        else:
            self.pace.record(started, len(items))
            self.last_success = started
            for (job, index), found in zip(entries, results, strict=True):
                job.results[index] = found
                job.missing -= 1
                if not job.missing and not job.future.done():
                    job.future.set_result(job.results)
        self._calls.discard(asyncio.current_task())
        self._dispatch()
