"""Spaces out the making and freeing of a GPU's video decoders, so that other work goes on.

Each takes the driver tens of milliseconds, and it does one at a time. PyAV holds Python's lock
while it frees a decoder, so the whole runner stands still for that long. Freeing a process's
last decoder takes ten times as long, so the one that ended last is kept.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Lock

# After freeing a decoder, other work gets this many times as long before the next is freed.
_REST_FACTOR = 3


class Turnover:
    def __init__(self) -> None:
        # Held while a decoder is made, so that none waits for the driver with Python's lock.
        self.making = Lock()
        self._ended: list[object] = []
        self._freeing, self._closing = ThreadPoolExecutor(1), Event()

    def retire(self, decoder: object) -> None:
        """Free a decoder once another has ended. The caller must keep no reference to it."""
        self._ended.append(decoder)
        self._freeing.submit(self._free_one_and_rest)

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Free an ended decoder for a new one, so that they do not pile up when many come."""
        with self.making:
            self._free_one()
            yield

    def close(self) -> None:
        self._closing.set()
        self._freeing.shutdown()

    def _free_one_and_rest(self) -> None:
        with self.making:
            began = time.monotonic()
            self._free_one()
        self._closing.wait(_REST_FACTOR * (time.monotonic() - began))

    def _free_one(self) -> None:
        if len(self._ended) > 1:
            del self._ended[0]
