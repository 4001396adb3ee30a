"""The threads that do a worker's pixel work."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_LARGE = 16_000_000
_MAX_BACKLOG = 250_000_000  # A second or two of decoding.


class Threads:
    """Large images take turns in a thread of their own.

    That bounds the memory that decoded pixels take, and lets small images pass large ones.
    """

    def __init__(self) -> None:
        self._small = ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0))), "image")
        self._large = ThreadPoolExecutor(1, "large-image")
        self._backlog = 0

    @property
    def overloaded(self) -> bool:
        return self._backlog > _MAX_BACKLOG

    async def run(self, pixels: int, work: Callable[[], T]) -> T:
        """Do the work on an image of this many pixels."""
        threads = self._large if pixels > _LARGE else self._small
        self._backlog += pixels
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, work)
        finally:
            self._backlog -= pixels
