"""What the CPU runner and the GPU runner have in common."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Protocol

from detectd_runtime.batch import Call
from detectd_runtime.jpeg_decoder import JpegDecoder

if TYPE_CHECKING:
    from detectd_runtime.videos import Videos


class Runner(Protocol):
    jpeg_decoder: JpegDecoder
    videos: "Videos | None"  # It takes the calls of packets.

    def submit(self, calls: Sequence[Call]) -> Future[list[bytes]]:
        """Start a batch of one or more calls, and return once there is room for another batch.

        The result is each call's `found` buffer. It may be there already.
        """

    def close(self) -> None:
        """Wait for the batches that are running, and for what their futures then call."""
