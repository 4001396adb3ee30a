"""Lets one worker's cameras send their packets to the GPU together.

A call to Triton costs more than the packet that it carries, and cameras' packets come one by one.
"""

import asyncio
import math
import time
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

SPACING_SECONDS = 0.015
# A sender whose packet was not awaited for this long is ahead of us, as a file is.
_LEAST_IDLE_SECONDS = 0.003


class Rounds:
    """Rounds are `spacing` seconds apart or more, so a lone camera never waits for one."""

    def __init__(self, spacing: float = SPACING_SECONDS) -> None:
        self._spacing, self._last = spacing, -math.inf
        self._next: asyncio.Event | None = None

    async def join(self, reading: Awaitable[T]) -> T:
        """Return a sender's next message when a round begins, or at once if we are behind."""
        began = time.monotonic()
        message = await reading
        now = time.monotonic()
        if now - began >= _LEAST_IDLE_SECONDS:
            if not self._next:
                if (wait := self._last + self._spacing - now) <= 0:
                    self._last = now
                    return message
                self._next = asyncio.Event()
                asyncio.get_running_loop().call_later(wait, self._begin, self._next)
            await self._next.wait()
        return message

    def _begin(self, due: asyncio.Event) -> None:
        self._next, self._last = None, time.monotonic()
        due.set()
