"""Lets one worker's cameras send their packets to the GPU together.

A call to Triton costs more than the packet that it carries, and cameras' packets come one by one.
A camera that has fallen behind sends several in a round, so it catches up with no further calls.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator

from detectd.v1.detector_pb2 import DetectVideoRequest
from detectd_gateway.settings import MEGABYTE
from detectd_runtime.video_wire import PACKETS_A_MESSAGE

# The time between rounds grows with the number of senders, so a lone camera never waits.
SECONDS_A_SENDER, MOST_SECONDS = 0.005, 0.025

# A sender's next request is not read while this many of its bytes wait.
_MOST_BYTES = MEGABYTE


class Rounds:
    def __init__(self) -> None:
        self._senders, self._last = 0, -math.inf
        self._next: asyncio.Event | None = None

    async def paced(
        self, requests: AsyncIterator[DetectVideoRequest]
    ) -> AsyncGenerator[list[DetectVideoRequest], None]:
        """Yield what one sender has sent as each round begins, and then raise what reading raised.

        A sender that is ahead of us, as a file is, fills its share and waits for no round.
        """
        share: list[DetectVideoRequest] = []
        arrived, taken = asyncio.Event(), asyncio.Event()

        async def read_ahead() -> None:
            async for request in requests:
                share.append(request)
                arrived.set()
                if _is_full(share):
                    taken.clear()
                    await taken.wait()

        reader = asyncio.create_task(read_ahead())
        reader.add_done_callback(lambda _: arrived.set())
        self._senders += 1
        try:
            while share or not reader.done():
                if not share:
                    arrived.clear()
                    await arrived.wait()
                    continue
                if not _is_full(share):
                    await self._wait_for_round()
                sent, share = share, []
                taken.set()
                yield sent
            await reader
        finally:
            self._senders -= 1
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)

    async def _wait_for_round(self) -> None:
        if not self._next:
            spacing = min(MOST_SECONDS, SECONDS_A_SENDER * (self._senders - 1))
            if (wait := self._last + spacing - time.monotonic()) <= 0:
                self._last = time.monotonic()
                return
            self._next = asyncio.Event()
            asyncio.get_running_loop().call_later(wait, self._begin, self._next)
        await self._next.wait()

    def _begin(self, due: asyncio.Event) -> None:
        self._next, self._last = None, time.monotonic()
        due.set()


def _is_full(share: list[DetectVideoRequest]) -> bool:
    return len(share) >= PACKETS_A_MESSAGE or sum(each.ByteSize() for each in share) >= _MOST_BYTES
