"""The videos that a runner decodes for gateways, and the frames that it keeps for them.

Whatever goes wrong with a video only closes it. Its gateway then decodes it, and finds the cause.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import count
from threading import Lock
from typing import Any, NamedTuple

import av
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from av.video.reformatter import ColorRange

from detectd_runtime.batch import Call
from detectd_runtime.decoder_turnover import Turnover
from detectd_runtime.video_wire import FRAME, SETTING_UP, Format, Message, Reply, Step
from detectd_runtime.wire import Form

# A thread sleeps while its packet is decoded, so it takes many to keep a GPU's decoders busy.
_THREADS = 32
# Waking a thread costs more of Python's lock than a packet does, so each takes a few.
_MESSAGES_A_THREAD = 3
# A gateway that dies closes nothing.
_IDLE_SECONDS = 60
# More than a codec can hold back, together with what a gateway works on.
_MOST_FRAMES = 48
# FFmpeg applies its limit of pixels to a size that is rounded up to whole blocks.
_PADDING = 128

# Returns a codec's decoder, which is not open yet.
NewContext = Callable[[str], VideoCodecContext]


class Frame(NamedTuple):
    decoded: VideoFrame
    format: Format


def padded_packet(data: bytes, pts: int) -> Any:
    """Decoders read past a packet's end, and `av.Packet(data)` would leave them no padding."""
    packet = av.Packet(len(data))
    packet.update(data)
    packet.pts = pts
    return packet


class _Video:
    def __init__(self, context: VideoCodecContext, form: Format, extradata: bytes) -> None:
        context.extradata, context.thread_count = extradata or None, 1
        # These two count only where the video itself states none.
        context.colorspace = form.matrix
        context.color_range = ColorRange.JPEG if form.full_range else ColorRange.MPEG
        context.options = {"max_pixels": str((form.width + _PADDING) * (form.height + _PADDING))}
        self._context, self._format = context, form
        self._layout: object = None  # Of the first frame.
        self._lock = Lock()  # Two threads in one decoder would crash the process.
        self.frames: dict[int, Frame] = {}
        self.last_used, self.last_step = time.monotonic(), Step.OPEN

    def take(self, message: Message, data: bytes) -> Reply:
        with self._lock:
            self.last_used, self.last_step = time.monotonic(), message.step
            ready = self._decode(message, data)
            kept = {n: self.frames[n] for n in message.wanted if n in self.frames}
            self.frames = kept | {frame.pts or 0: self._checked(frame) for frame in ready}
            if len(self.frames) > _MOST_FRAMES:
                raise ValueError("too many of its frames are kept")
            return Reply(frames=tuple((frame.pts or 0, frame.key_frame) for frame in ready))

    def _decode(self, message: Message, data: bytes) -> list[VideoFrame]:
        if message.step is Step.RESTART:
            self._context.flush_buffers()
            return []
        if message.step is Step.FINISH:
            return self._context.decode(None)
        frames = []
        for serial, size in enumerate(message.sizes, message.serial):
            frames += self._context.decode(padded_packet(data[:size], serial))
            data = data[size:]
        return frames

    def _checked(self, frame: VideoFrame) -> Frame:
        """The resize kernel relies on the format when it follows the frame's addresses."""
        form, (luma, *chroma) = self._format, frame.planes
        if frame.is_corrupt:
            raise ValueError("a frame is damaged")
        # PyAV 17 does not tell the depth of a frame on the GPU, but another depth changes these.
        layout = self._context.profile, luma.line_size
        self._layout = self._layout or layout
        if (
            (frame.width, frame.height, layout) != (form.width, form.height, self._layout)
            or luma.line_size < form.width * math.ceil(form.bits / 8)
            or {(plane.width, plane.height) for plane in chroma} != {_halved(form)}
            or frame.colorspace != form.matrix
            or (frame.color_range == ColorRange.JPEG) != form.full_range
        ):
            raise ValueError("its size or its colours changed")
        return Frame(frame, form)


class Videos:
    def __init__(self, new_context: NewContext) -> None:
        self._new_context = new_context
        self._open: dict[int, _Video] = {}
        self._decoding, self._setting_up = ThreadPoolExecutor(_THREADS), ThreadPoolExecutor(1)
        self._turnover, self._next_sweep = Turnover(), 0.0

    def submit(self, call: Call) -> Future[list[bytes]]:
        """Start on a call of packets. The result holds its `found` buffer."""
        contents, size = _contents(call), _MESSAGES_A_THREAD
        threads = self._setting_up if self._sets_up(contents[0]) else self._decoding
        shares = (contents[at : at + size] for at in range(0, len(contents), size))
        return _joined([threads.submit(self._answer_each, share) for share in shares])

    def with_frames(self, call: Call) -> Call:
        """Give a call of images the frames that its rows name. A health check calls this too."""
        if not self._open:
            return call
        self._close_idle()
        if Form.FRAME not in (forms := call.table["form"].tolist()):
            return call
        named = zip(forms, _contents(call), strict=True)
        return call._replace(
            frames=[self._find(name) if form == Form.FRAME else None for form, name in named]
        )

    def close(self) -> None:
        self._decoding.shutdown()
        self._setting_up.shutdown()
        self._turnover.close()
        self._open.clear()

    def _find(self, name: memoryview) -> Frame | None:
        if len(name) != FRAME.size:
            return None
        number, serial = FRAME.unpack(name)
        video = self._open.get(number)
        return video.frames.get(serial) if video else None

    def _sets_up(self, content: memoryview) -> bool:
        """Return whether a message makes a decoder. A gateway sends such a one in its own call."""
        try:
            message, _ = _read(content)
        except ValueError:
            return False
        video = self._open.get(message.video)
        return message.step is Step.OPEN or bool(video and video.last_step in SETTING_UP)

    def _answer_each(self, contents: list[memoryview]) -> bytes:
        return b"\n".join(map(self._answer, contents))

    def _answer(self, content: memoryview) -> bytes:
        message = None
        try:
            message, data = _read(content)
            reply = self._follow(message, data)
        except Exception as error:  # The other videos of the call still want their replies.
            if message:
                self._end(message.video)
            reply = Reply(problem=str(error) or type(error).__name__)
        return reply.model_dump_json().encode()

    def _follow(self, message: Message, data: bytes) -> Reply:
        if message.step is Step.OPEN and (form := message.format):
            with self._turnover.replacing():
                self._open[message.video] = _Video(self._new_context(form.codec), form, data)
        elif message.step is Step.CLOSE:
            self._end(message.video)
        elif video := self._open.get(message.video):
            with self._turnover.making if video.last_step in SETTING_UP else nullcontext():
                return video.take(message, data)
        else:
            raise ValueError("the runner that answered does not have it open")
        return Reply()

    def _close_idle(self) -> None:
        if (now := time.monotonic()) > self._next_sweep:
            self._next_sweep = now + 1
            for number, video in list(self._open.items()):
                if now > video.last_used + _IDLE_SECONDS:
                    self._end(number)

    def _end(self, number: int) -> None:
        with suppress(KeyError):
            self._turnover.retire(self._open.pop(number))


def _contents(call: Call) -> list[memoryview]:
    """Return each row's bytes. A row that points outside the data gets fewer, or none."""
    places = zip(call.table["offset"].tolist(), call.table["length"].tolist(), strict=True)
    return [call.data.data[offset : offset + length] for offset, length in places]


def _read(content: memoryview) -> tuple[Message, bytes]:
    head, _, data = bytes(content).partition(b"\n")
    return Message.model_validate_json(head), data


def _joined(shares: list[Future[bytes]]) -> Future[list[bytes]]:
    """The thread that ends last gives the result, so that none has to wait for the others."""
    whole, ended = Future[list[bytes]](), count(1)

    def end(_: object) -> None:
        if next(ended) == len(shares):
            whole.set_result([b"\n".join(share.result() for share in shares)])

    for share in shares:
        share.add_done_callback(end)
    return whole


def _halved(form: Format) -> tuple[int, int]:
    return (form.width + 1) // 2, (form.height + 1) // 2
