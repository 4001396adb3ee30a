"""The frames of a video that comes as packets, some of which may be lost or damaged.

A frame that refers to a missing one shows objects where they no longer are. So after a fault
nothing is given until the next key frame.
"""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple, cast

import av
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import ColorRange

from detectd.v1 import detector_pb2 as pb
from detectd_gateway.errors import BadOption, Malformed, TooLarge
from detectd_gateway.settings import MEGABYTE
from detectd_gateway.video.decoding import decoder_name
from detectd_gateway.video.frames import Frame, Missed
from detectd_gateway.video.streams import Stream
from detectd_gateway.video.switching import AnyFrame, HeldFrame, SwitchingDecoder
from detectd_runtime.videos import padded_packet

_MAX_PACKET_MB = 16
_LAST_MATRIX = 14
_USUAL_RATE = 30
# No decoder holds back this many frames. A packet that waits for longer will never give one.
_MOST_WAITING = 64
# A sender whose key frame never comes hears of it after each so many frames.
_LONGEST_SILENT_GAP = 300

_NO_KEY_FRAME = "they cannot be decoded without an earlier key frame"
_LOST, _DAMAGED = "packets were lost", "a packet was damaged"


class _Waiting(NamedTuple):
    """A packet whose frame has not yet left the decoder."""

    time: float | None
    hidden: bool


class Receiver:
    def __init__(self, every: int, stream: Stream) -> None:
        self._every, self._stream = every, stream
        self._ready: list[Frame | Missed] = []
        self._decoder: SwitchingDecoder | None = None
        self._waiting: dict[int, _Waiting] = {}  # By serial number, which the frame gets as `pts`.
        self._serial = self._number = self._missed = 0
        self._fault: str | None = _NO_KEY_FRAME  # Why a key frame is awaited, if one is.

    async def frames(
        self, shares: AsyncGenerator[list[pb.DetectVideoRequest], None]
    ) -> AsyncGenerator[Frame | Missed, None]:
        """Yield the frames and the gaps of a video whose requests come a few at a time."""
        async with aclosing(shares):
            async for requests in shares:
                while requests:
                    if await self._feed_to_gpu(requests):
                        requests.clear()
                    else:
                        await self._follow(requests.pop(0))
                    for each in self._hand_over():
                        yield each
        await self._finish()
        for each in self._hand_over():
            yield each

    def _hand_over(self) -> list[Frame | Missed]:
        ready, self._ready = self._ready, []
        return ready

    async def _feed_to_gpu(self, requests: Sequence[pb.DetectVideoRequest]) -> bool:
        """Decode a sound video's packets all at once, or else do nothing and return False."""
        if not (decoder := self._decoder) or self._fault or not all(map(_is_plain, requests)):
            return False
        numbered = enumerate(requests, self._serial + 1)
        packets = [padded_packet(request.packet.data, serial) for serial, request in numbered]
        if (frames := await decoder.decode_on_gpu(packets)) is None:
            return False
        for request in requests:
            self._expect(request.packet)
        await self._sort_out(decoder, frames)
        return True

    async def _follow(self, request: pb.DetectVideoRequest) -> None:
        if request.HasField("format"):
            await self._finish()
            self._start(request.format)
        if self._decoder is None:
            raise Malformed("the first message has no format")
        if request.HasField("packet"):
            await self._feed(self._decoder, request.packet)

    async def _finish(self) -> None:
        if self._decoder:
            await self._decode(self._decoder, None)
            if self._fault:
                self._give_up(list(self._waiting))
            self._report()

    def _start(self, form: pb.VideoFormat) -> None:
        if form.orientation > 8:
            raise BadOption("orientation: it must be 0 to 8")
        if form.matrix > _LAST_MATRIX:
            raise BadOption(f"matrix: it must be 0 to {_LAST_MATRIX}")
        self._orientation, self._rate = form.orientation, form.frames_per_second or _USUAL_RATE
        if not 0.001 <= self._rate < math.inf:
            raise BadOption("frames_per_second: it must be 0, or a number from 0.001 up")
        context = cast(VideoCodecContext, av.CodecContext.create(decoder_name(form.codec), "r"))
        context.extradata = _checked(form.extradata) or None
        if form.HasField("matrix"):
            context.colorspace = form.matrix
        if form.full_range:
            context.color_range = ColorRange.JPEG
        self._decoder = self._stream.new_decoder(context)
        self._waiting.clear()
        self._fault = _NO_KEY_FRAME

    async def _feed(self, decoder: SwitchingDecoder, sent: pb.VideoPacket) -> None:
        if not math.isfinite(sent.time):
            raise BadOption("time: it must be a finite number")
        if sent.lost_before:
            await self._break_off(decoder, _LOST)
            self._missed += sent.lost_before
        if data := _checked(sent.data):  # An empty packet would tell FFmpeg that the video ended.
            self._expect(sent)
            await self._decode(decoder, padded_packet(data, self._serial))
        if self._missed >= _LONGEST_SILENT_GAP:
            self._report()

    def _expect(self, sent: pb.VideoPacket) -> None:
        """Give a packet the next serial number, and wait for its frame."""
        self._serial += 1
        time = sent.time if sent.HasField("time") else None
        self._waiting[self._serial] = _Waiting(time, sent.hidden)
        if len(self._waiting) > _MOST_WAITING:
            oldest = next(iter(self._waiting))
            if self._fault:
                self._give_up([oldest])
            else:  # It held no frame of its own, like the second field of an interlaced one.
                del self._waiting[oldest]

    async def _decode(self, decoder: SwitchingDecoder, packet: object) -> None:
        try:
            frames = await self._stream.run(partial(decoder.decode, packet))
        except av.FFmpegError:
            if not self._fault:  # Until the key frame, errors are to be expected.
                await self._break_off(decoder, _DAMAGED)
            return
        await self._sort_out(decoder, frames)

    async def _sort_out(self, decoder: SwitchingDecoder, frames: list[AnyFrame]) -> None:
        for frame in frames:
            serial = frame.pts or 0
            if frame.is_corrupt and not self._fault:
                await self._break_off(decoder, _DAMAGED)
            elif self._fault and (frame.is_corrupt or not frame.key_frame):
                self._give_up([serial])
            elif serial in self._waiting:
                if self._fault:
                    self._give_up(self._shown_before(serial))
                    self._report()
                    self._fault = None
                await self._show(decoder, frame, self._waiting.pop(serial))

    async def _show(self, decoder: SwitchingDecoder, frame: AnyFrame, sent: _Waiting) -> None:
        if sent.hidden:
            return
        number, self._number = self._number, self._number + 1
        if number % self._every == 0:
            time = round(number / self._rate, 6) if sent.time is None else sent.time
            read = partial(decoder.pixels, frame, self._orientation)
            try:
                pixels = read() if isinstance(frame, HeldFrame) else await self._stream.run(read)
            except av.FFmpegError as error:
                raise Malformed(f"its colours cannot be converted: {error.strerror}") from None
            self._ready.append(Frame(number, time, pixels))

    def _shown_before(self, key: int) -> list[int]:
        """Some frames that are sent after a key frame may be displayed before it."""
        due = self._waiting[key].time
        return [
            serial
            for serial, (time, _) in self._waiting.items()
            if serial < key or (time is not None and due is not None and time < due)
        ]

    async def _break_off(self, decoder: SwitchingDecoder, fault: str) -> None:
        """The frames that the decoder holds go too, since their place in the order is not known."""
        await self._stream.run(decoder.restart)
        self._give_up(list(self._waiting))
        self._fault = fault

    def _give_up(self, serials: list[int]) -> None:
        for serial in serials:
            if (sent := self._waiting.pop(serial, None)) and not sent.hidden:
                self._missed += 1

    def _report(self) -> None:
        if self._missed:
            reason = Malformed(self._fault or _DAMAGED)
            self._ready.append(Missed(self._number, self._missed, reason))
            self._number, self._missed = self._number + self._missed, 0


def _is_plain(request: pb.DetectVideoRequest) -> bool:
    """Return whether a request holds a valid packet, and news of no other kind."""
    sent = request.packet
    return (
        not request.HasField("format")
        and not sent.lost_before
        and math.isfinite(sent.time)
        and 0 < len(sent.data) <= _MAX_PACKET_MB * MEGABYTE
    )


def _checked(data: bytes) -> bytes:
    if len(data) > _MAX_PACKET_MB * MEGABYTE:
        raise TooLarge(f"a packet is over the limit of {_MAX_PACKET_MB} MiB")
    return data
