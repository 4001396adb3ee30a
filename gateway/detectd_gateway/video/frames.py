"""What a video's source gives, in display order."""

from typing import NamedTuple

from detectd_gateway.errors import RequestError
from detectd_gateway.images.items import GpuFrame
from detectd_gateway.images.orientation import Pixels


class Frame(NamedTuple):
    """A frame with its time in seconds. It is upright RGB, unless the GPU has it."""

    number: int
    time: float
    pixels: Pixels | GpuFrame


class Missed(NamedTuple):
    """`frames` frames, from the number `first` on, that have no result."""

    first: int
    frames: int
    reason: RequestError
