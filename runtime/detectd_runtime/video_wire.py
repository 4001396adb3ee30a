"""The messages by which a gateway has a GPU runner decode a video.

They travel as `wire`'s rows of the form PACKET, in calls that hold no other form. A row's data is a
`Message` as one line of JSON, and then its packets' bytes. `found` has a `Reply` on a line for each
row. The frames stay on the GPU, where a row of the form FRAME names one by its `FRAME` bytes.
"""

import struct
from enum import Enum
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from detectd_runtime.record import Record, Side

CODECS = ("h264", "hevc")
PACKETS_A_MESSAGE = 4

# By its number in H.273, each colour matrix's weights of red and blue. 2 is "not stated".
_BT601 = 0.299, 0.114
MATRICES = {1: (0.2126, 0.0722), 2: _BT601, 5: _BT601, 6: _BT601, 9: (0.2627, 0.0593)}

# A video's id, and the serial number of the packet that held the frame.
FRAME = struct.Struct("<QQ")


class Step(Enum):
    OPEN = "open"  # The bytes are the codec's extradata.
    DECODE = "decode"
    FINISH = "finish"  # Give the frames that are left.
    RESTART = "restart"  # Forget the earlier packets.
    CLOSE = "close"


# FFmpeg makes the GPU's decoder at the packet after one of these steps, which then takes long.
SETTING_UP = (Step.OPEN, Step.RESTART)


class Format(Record):
    """What every frame of a video is, in 4:2:0. One that differs ends its decoding on the GPU."""

    codec: Literal["h264", "hevc"]
    width: Side
    height: Side
    bits: Literal[8, 10]
    matrix: Literal[1, 2, 5, 6, 9]
    full_range: bool


class Message(Record):
    """A video has one message under way at a time. Its sender chooses the video's id at random."""

    video: int
    step: Step
    serial: int = 0  # Of the first packet. The others count on from it.
    sizes: Annotated[tuple[PositiveInt, ...], Field(max_length=PACKETS_A_MESSAGE)] = ()
    wanted: tuple[int, ...] = ()  # Of the earlier frames, those that the runner must still keep.
    format: Format | None = None  # With OPEN.


class Reply(Record):
    """The frames that are now ready, in display order. After a `problem`, the video is closed."""

    frames: tuple[tuple[int, bool], ...] = ()  # A serial number, and whether it is a key frame.
    problem: str = ""
