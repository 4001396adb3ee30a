"""Lets one worker's cameras send their packets to the GPU together.

A call to Triton costs more than the packet that it carries, and cameras' packets come one by one.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

# The time between rounds grows with the number of senders, so a lone camera never waits. It stays
# below a frame's time at 30 frames a second, so a camera that has missed a round catches up.
SECONDS_A_SENDER, MOST_SECONDS = 0.005, 0.025

# A sender is ahead of us, as a file is, if this many of its messages in a row came with no wait.
# A camera's next message is often there already, when the last one has waited for its round.
AHEAD_AFTER = 3
_LEAST_WAIT_SECONDS = 0.003


class Rounds:
    def __init__(self) -> None:
        self._senders, self._last = 0, -math.inf
        self._next: tuple[asyncio.Event, asyncio.TimerHandle] | None = None

    async def paced(self, read: Callable[[], Awaitable[T]]) -> AsyncGenerator[T, None]:
        """Yield one sender's messages, each as a round begins."""
        self._senders += 1
        try:
            without_wait = 0
            while True:
                began = time.monotonic()
                message = await read()
                has_waited = time.monotonic() - began >= _LEAST_WAIT_SECONDS
                without_wait = 0 if has_waited else without_wait + 1
                await self._join(is_ahead=without_wait >= AHEAD_AFTER)
                yield message
        finally:
            self._senders -= 1

    async def _join(self, is_ahead: bool) -> None:
        """A sender that is ahead begins the round early, since it would make a call anyway."""
        spacing = 0 if is_ahead else min(MOST_SECONDS, SECONDS_A_SENDER * (self._senders - 1))
        wait = self._last + spacing - time.monotonic()
        if not self._next:
            if wait <= 0:
                self._last = time.monotonic()
                return
            self._next = asyncio.Event(), asyncio.get_running_loop().call_later(wait, self._begin)
        due, timer = self._next
        if is_ahead:
            timer.cancel()
            self._begin()
            await asyncio.sleep(0)  # The others wake in the loop's next turn, and share our call.
        await due.wait()

    def _begin(self) -> None:
        assert self._next
        self._next[0].set()
        self._next, self._last = None, time.monotonic()
