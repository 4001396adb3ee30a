"""Ends a process that is stuck in the GPU's driver, where nothing else can reach it."""

import faulthandler
import signal
import time
from collections.abc import Sequence
from concurrent.futures import Future
from threading import Lock

from detectd_runtime.batch import Call
from detectd_runtime.runner import Runner

GRACE_SECONDS = 10


class Watched:
    """A runner that dies, with a traceback, when a batch takes far longer than `sample` did.

    Triton would go on calling the model healthy. A dead process is something that the supervisor
    sees and replaces.
    """

    def __init__(self, runner: Runner, sample: Sequence[Call]) -> None:
        self._runner = runner
        self.jpeg_decoder, self.videos = runner.jpeg_decoder, runner.videos
        start = time.monotonic()
        runner.submit(sample).result()
        self._seconds_an_image = 0.05 + 20 * (time.monotonic() - start)
        self._running: list[tuple[float, int]] = []  # Each batch's start, and its images.
        self._most_images = 0  # At once, since the runner was last idle.
        self._lock = Lock()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.register(signal.SIGALRM, file=2, chain=True)

    def submit(self, calls: Sequence[Call]) -> Future[list[bytes]]:
        batch = time.monotonic(), sum(len(call.table) for call in calls)
        with self._lock:
            self._running.append(batch)
            self._set_alarm()
        try:
            replies = self._runner.submit(calls)
        except BaseException:
            self._end(batch)
            raise
        replies.add_done_callback(lambda _: self._end(batch))
        return replies

    def close(self) -> None:
        self._runner.close()

    def _end(self, batch: tuple[float, int]) -> None:
        with self._lock:
            self._running.remove(batch)
            self._set_alarm()

    def _set_alarm(self) -> None:
        """The oldest batch may have to wait for the images of all the others."""
        seconds = 0.0
        if self._running:
            starts, images = zip(*self._running, strict=True)
            self._most_images = max(self._most_images, sum(images))
            due = min(starts) + GRACE_SECONDS + self._most_images * self._seconds_an_image
            seconds = max(0.001, due - time.monotonic())
        else:
            self._most_images = 0
        signal.setitimer(signal.ITIMER_REAL, seconds)
