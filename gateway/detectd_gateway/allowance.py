"""Bounds the memory that uploads take in one worker."""

from detectd_gateway.errors import TooLarge, Unavailable
from detectd_gateway.settings import MEGABYTE, Settings


class Allowance:
    def __init__(self, settings: Settings) -> None:
        self._max_bytes = settings.max_bytes
        self._left = max(4 * settings.max_bytes, 256 * MEGABYTE)

    def check(self, size: int) -> None:
        """Refuse an upload that is too large by itself."""
        if size > self._max_bytes:
            raise TooLarge(f"the upload is over the limit of {self._max_bytes // MEGABYTE} MiB")

    def take(self, size: int) -> None:
        if size > self._left:
            raise Unavailable("the server is overloaded: it holds too many uploads")
        self._left -= size

    def give_back(self, size: int) -> None:
        self._left += size
