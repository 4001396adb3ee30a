"""From a container's packets to upright pictures with their times."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from PIL import Image

from detectd.media.containers import explained
from detectd.media.sources import is_url
from detectd.media.timeline import Timeline

# These formats state a video's length. For the others FFmpeg estimates it from what is there.
STATE_THEIR_LENGTH = {"asf", "avi", "flv", "matroska", "mov"}
TS_PACKET_SIZES = (188, 192, 204)
DAMAGED = "it is damaged or cut short: some frames cannot be decoded"

# The signs of a display matrix's a, b, c and d, and the EXIF orientation that does the same.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Takes a packet, or None at the end, and returns the frames that are then ready.
Decode = Callable[[Any], list[Any]]


class Decoder:
    """Yields the sound frames of one container in display order, with their numbers and times."""

    def __init__(
        self, container: InputContainer, stream: VideoStream, decode: Decode | None = None
    ) -> None:
        self.container, self.stream = container, stream
        self._decode_packet: Decode = decode or stream.decode
        self.format = container.format.name.partition(",")[0]
        # Frames a second. Where nothing states it, as in a file of JPEGs, FFmpeg says 25.
        self.rate = float(stream.guessed_rate or 25)
        # MPEG-TS flags a packet where two sound recordings are joined. H.264's decoder notices real
        # damage itself, so there the flag is not needed.
        self._heeds_packet_flags = (self.format, stream.codec_context.name) != ("mpegts", "h264")
        self._frames = self._damaged = 0
        self._unreadable = False  # Whether the container broke off at something invalid.
        self._end = 0.0  # Of the latest packet, in seconds.

    @property
    def stated_seconds(self) -> float:
        """0 if it is not known."""
        if self.format == "avi":  # FFmpeg shortens the duration to fit a file that is cut short.
            return float(self.stream.frames * (self.stream.time_base or 0))
        return (self.container.duration or 0) / av.time_base

    def is_live(self, source: str) -> bool:
        """A stream that states neither its length nor its size is taken for a camera."""
        return is_url(source) and not self.stated_seconds and (self.container.size or 0) <= 0

    def __iter__(self) -> Iterator[tuple[int, float, VideoFrame]]:
        timeline = Timeline(self.rate)
        for frame in self._decode():
            # AVI has no display times. A frame is shown when the packet that releases it is due.
            ticks = frame.dts if self.format == "avi" else frame.pts
            stamp = None if ticks is None else float(ticks * (self.stream.time_base or 0))
            time = timeline.time(self._frames, stamp)
            self._frames += 1
            if frame.is_corrupt:
                self._damaged += 1
            else:
                yield self._frames - 1, time, frame

    def check_whole(self, size: int | None = None) -> None:
        """After the last frame, raise an OSError if any of the video was missing."""
        if self._frames <= self._damaged and not self._end:
            raise OSError("no frame of it can be decoded")
        self.check_length(size)
        if self._damaged or not self._frames:
            raise OSError(DAMAGED)

    def check_length(self, size: int | None = None) -> None:
        """The part of `check_whole` that needs no decoding. FFmpeg may not know the file's size."""
        stated = self.stated_seconds if self.format in STATE_THEIR_LENGTH else 0
        # Writers differ in how they count the last frame, and the delay of the sound.
        if stated - self._end > max(1.5 / self.rate, min(0.5, stated / 10)):
            raise OSError(f"it is cut short: it ends at {self._end:.1f} s of {stated:.1f} s")
        size = size or self.container.size or 0
        if self.format == "mpegts" and size > 0 and all(size % each for each in TS_PACKET_SIZES):
            raise OSError("it is cut short: it ends within a packet")
        if self._unreadable:
            raise OSError(DAMAGED)

    def packets(self) -> Iterator[Any]:
        """Yield the video's packets as they are stored, for a caller that wants no frames."""
        try:
            # Every stream's packets count towards the length, since sound may outlast the picture.
            for packet in self.container.demux():
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = (ticks + (packet.duration or 0)) * packet.time_base
                    self._end = max(self._end, float(end))
                if packet.stream is self.stream and packet.size:
                    yield packet
        except av.InvalidDataError:
            # FFmpeg also says this of the boundary that properly ends multipart JPEG.
            self._unreadable = self.format != "mpjpeg"
        except av.FFmpegError as error:
            raise explained(error) from None

    def _decode(self) -> Iterator[VideoFrame]:
        for packet in self.packets():
            try:
                yield from self._decode_packet(packet)
                failed = packet.is_corrupt and self._heeds_packet_flags
            except av.FFmpegError:
                failed = True
            # A recording of a stream may begin between two key frames, which is no fault.
            self._damaged += failed and self._frames > 0
        with suppress(av.FFmpegError):
            yield from self._decode_packet(None)


def orientation(frame: VideoFrame) -> int:
    """Return how a player turns the frame, as an EXIF orientation."""
    # `frame.side_data` would make a cycle, which keeps the pixels until a garbage collection.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    if (matrix := side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    scale = max(abs(a), abs(b), abs(c), abs(d), 1)
    signs = round(a / scale), round(b / scale), round(c / scale), round(d / scale)
    return ORIENTATIONS.get(signs, 1)


def picture(frame: VideoFrame) -> Image.Image:
    """Return the frame as a player shows it: upright, in RGB by its own matrix and range."""
    image = Image.fromarray(frame.to_ndarray(format="rgb24", src_color_range=frame.color_range))
    turn = TURNS.get(orientation(frame))
    return image if turn is None else image.transpose(turn)
