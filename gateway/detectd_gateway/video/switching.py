"""Decodes a video on the GPU when it can, and otherwise here, and loses no frame in between.

A video starts on the CPU, which checks its size and learns its colours. It moves to the GPU after a
key frame. Whatever goes wrong there moves it back, since the CPU can say what the fault is. A move
gives the other decoder the packets since the last key frame again, and drops the repeated frames.

All of it blocks, except `decode_on_gpu`.
"""

import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any
from weakref import WeakSet

import av
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from av.video.reformatter import ColorRange

from detectd.media.decoding import orientation as stated_orientation
from detectd_gateway.errors import Unavailable
from detectd_gateway.images.header import Header
from detectd_gateway.images.items import GpuFrame
from detectd_gateway.images.orientation import Pixels
from detectd_gateway.settings import MEGABYTE
from detectd_gateway.video.decoding import PacketDecoder
from detectd_gateway.video.remote import Lost, RemoteDecoder
from detectd_runtime.video_wire import CODECS, MATRICES, Format, Reply, Step

_BITS = {"yuv420p": 8, "yuvj420p": 8, "yuv420p10le": 10}
# A key frame leaves the decoder within this many packets, so the CPU need keep no more.
_KEPT_ON_CPU = 64
# A video whose key frames are further apart than this stays on the CPU.
_MOST_PACKETS, _MOST_BYTES = 1000, 64 * MEGABYTE
# After a fault the GPU is tried again, after a pause that doubles with each fault.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 300

log = logging.getLogger(__name__)

# Opens a decoder, given the extradata too. It returns None if the model has none.
OpenRemote = Callable[[Format, bytes], RemoteDecoder | None]


@dataclass
class _Sent:
    step: Step
    packet: Any = None
    pts: int | None = None  # The packet's own. Decoders get its serial number there.
    is_shown: bool = False
    offset: int = 0  # The bytes in all of the video's earlier packets.


@dataclass(eq=False)
class HeldFrame:
    """Stands for a `VideoFrame` that the runner keeps for as long as this object lives."""

    serial: int
    start: int  # The key frame from which it can be decoded again.
    gpu: RemoteDecoder
    orientation: int
    key_frame: bool
    pts: int | None
    dts: int | None = None
    is_corrupt = False
    again: VideoFrame | None = None  # As the CPU decoded it, if the GPU has lost it.


AnyFrame = VideoFrame | HeldFrame


class SwitchingDecoder:
    """It is used like a `PacketDecoder`."""

    def __init__(
        self, context: VideoCodecContext, max_megapixels: float, open_remote: OpenRemote
    ) -> None:
        self._cpu, self._open_remote = PacketDecoder(context, max_megapixels), open_remote
        self._codec, self._extradata = context.codec.canonical_name, context.extradata or b""
        self._may_move = self._codec in CODECS
        self._gpu: RemoteDecoder | None = None
        self._lock = Lock()  # A frame's `pixels` are asked for on another thread.
        self._sent: dict[int, _Sent] = {}  # By serial number, oldest first.
        self._serial = self._start = self._orientation = self._bytes = 0
        self._repeats: set[int] = set()
        self._held: WeakSet[HeldFrame] = WeakSet()
        self._ready: list[AnyFrame] = []
        self._pause, self._last_move = 0.0, time.monotonic()

    def decode(self, packet: Any) -> list[AnyFrame]:
        with self._lock:
            if packet is None:
                self._take(_Sent(Step.FINISH))
            else:
                self._take(_Sent(Step.DECODE, packet, packet.pts))
            return self._hand_over(packet)

    async def decode_on_gpu(self, packets: Sequence[Any]) -> list[AnyFrame] | None:
        """Decode a few packets in one message, with no thread. After None, `decode` needs them."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            if not (gpu := self._gpu):
                return None
            serials = [self._add(_Sent(Step.DECODE, packet, packet.pts)) for packet in packets]
            try:
                self._receive(gpu, await self._ask(gpu, serials))
            except Lost:  # `decode` will meet the same fault, and move the video to the CPU.
                for packet, serial in zip(packets, serials, strict=True):
                    packet.pts = self._sent.pop(serial).pts
                return None
            return self._hand_over(packets[-1])
        finally:
            self._lock.release()

    def restart(self) -> None:
        with self._lock:
            self._take(_Sent(Step.RESTART))
            self._ready.clear()

    def pixels(self, frame: AnyFrame, orientation: int = 0) -> Pixels | GpuFrame:
        if isinstance(frame, VideoFrame):
            with self._lock:
                return self._cpu.pixels(frame, orientation)
        form, orientation = frame.gpu.format, orientation or frame.orientation
        header = Header(form.width, form.height, orientation)
        again = partial(self._decode_again, frame, orientation)
        return GpuFrame(frame.gpu.name(frame.serial), header, again)

    def _add(self, sent: _Sent) -> int:
        serial = self._serial = self._serial + 1
        self._sent[serial], sent.offset = sent, self._bytes
        if sent.packet is not None:
            sent.packet.pts = serial
            self._bytes += sent.packet.size
            # Parameters that come beside a packet would not reach the runner.
            self._may_move &= not sent.packet.has_sidedata("new_extradata")
        return serial

    def _hand_over(self, packet: Any) -> list[AnyFrame]:
        ready, self._ready = self._ready, []
        for frame in ready:
            frame.dts = None if packet is None else packet.dts
        return ready

    def _take(self, sent: _Sent) -> None:
        serial = self._add(sent)
        if self._gpu:
            try:
                self._on_gpu(self._gpu, serial)
                return
            except Lost as error:
                self._move_to_cpu(str(error), before=serial)
        while len(self._sent) > _KEPT_ON_CPU:
            del self._sent[next(iter(self._sent))]
        if (key := self._on_cpu(serial)) and sent.step is Step.DECODE:
            self._move_to_gpu(*key)

    def _on_cpu(self, serial: int) -> tuple[int, VideoFrame] | None:
        """Return the last sound key frame that came out, with its serial number."""
        sent, key = self._sent[serial], None
        if sent.step is Step.RESTART:
            self._cpu.restart()
            return None
        for frame in self._cpu.decode(sent.packet):
            number = frame.pts or 0
            if number in self._repeats:
                for held in self._held:
                    if held.serial == number:
                        held.again = frame
                continue
            source = self._sent.get(number, _Sent(Step.DECODE))
            frame.pts, source.is_shown = source.pts, True
            self._ready.append(frame)
            if frame.key_frame and not frame.is_corrupt and number in self._sent:
                key = number, frame
        return key

    def _on_gpu(self, gpu: RemoteDecoder, serial: int) -> None:
        self._receive(gpu, gpu.wait(self._ask(gpu, [serial])))

    def _ask(self, gpu: RemoteDecoder, serials: Sequence[int]) -> Coroutine[Any, Any, Reply]:
        sent, oldest = [self._sent[each] for each in serials], next(iter(self._sent.values()))
        if not self._may_move:
            raise Lost("its parameters changed")
        if len(self._sent) > _MOST_PACKETS or self._bytes - oldest.offset > _MOST_BYTES:
            raise Lost("its key frames are too far apart")
        packets = [bytes(each.packet) for each in sent if each.packet is not None]
        sizes, wanted = tuple(map(len, packets)), tuple(frame.serial for frame in self._held)
        data = b"".join(packets)
        return gpu.ask(sent[0].step, data, serial=serials[0], sizes=sizes, wanted=wanted)

    def _receive(self, gpu: RemoteDecoder, reply: Reply) -> None:
        for number, is_key in reply.frames:
            if number in self._repeats or (source := self._sent.get(number)) is None:
                continue
            self._start = number if is_key else self._start
            if not source.packet.is_discard:  # An MP4's edit list hides it.
                frame = HeldFrame(number, self._start, gpu, self._orientation, is_key, source.pts)
                source.is_shown = True
                self._held.add(frame)
                self._ready.append(frame)
        self._forget_before(min([self._start, *(f.start for f in self._held if f.gpu is gpu)]))

    def _move_to_gpu(self, serial: int, key: VideoFrame) -> None:
        if time.monotonic() < self._last_move + self._pause or not (form := self._format(key)):
            return
        try:
            if not (gpu := self._open_remote(form, self._extradata)):
                return
        except Lost as error:
            self._note_fault(str(error))
            return
        self._gpu, self._start, self._orientation = gpu, serial, stated_orientation(key)
        self._forget_before(serial)
        self._begin_replay()
        self._last_move = time.monotonic()
        try:
            for each in list(self._sent):
                if each in self._sent:
                    self._on_gpu(gpu, each)
        except Lost as error:
            self._move_to_cpu(str(error), before=self._serial + 1)

    def _move_to_cpu(self, reason: str, before: int) -> None:
        self._gpu = None
        self._note_fault(reason)
        self._cpu.restart()
        self._begin_replay()
        for serial in [each for each in self._sent if each < before]:
            with suppress(av.FFmpegError):  # The GPU took the packet, and gave what it held.
                self._on_cpu(serial)

    def _decode_again(self, frame: HeldFrame, orientation: int) -> Pixels:
        with self._lock:
            if frame.gpu is self._gpu:
                self._move_to_cpu("the model's runner no longer has it", before=self._serial + 1)
            if frame.again is None or frame.again.is_corrupt:
                raise Unavailable("the frame was lost with the GPU's decoder")
            return self._cpu.pixels(frame.again, orientation)

    def _format(self, frame: VideoFrame) -> Format | None:
        """Return None unless the GPU can take frames like this one."""
        if not self._may_move or frame.format.name not in _BITS or frame.colorspace not in MATRICES:
            return None
        facts = {"codec": self._codec, "bits": _BITS[frame.format.name], "matrix": frame.colorspace}
        facts |= {"width": frame.width, "height": frame.height}
        return Format.model_validate(facts | {"full_range": frame.color_range == ColorRange.JPEG})

    def _note_fault(self, reason: str) -> None:
        if not self._pause:
            log.warning("A video is decoded on the CPU until the GPU can take it: %r", reason)
        has_worked = time.monotonic() - self._last_move > 2 * _LONGEST_PAUSE_SECONDS
        longer = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self._pause = _FIRST_PAUSE_SECONDS if has_worked or not longer else longer
        self._last_move = time.monotonic()

    def _begin_replay(self) -> None:
        self._repeats = {serial for serial, sent in self._sent.items() if sent.is_shown}

    def _forget_before(self, serial: int) -> None:
        while (oldest := next(iter(self._sent))) < serial:
            del self._sent[oldest]


NewDecoder = Callable[[VideoCodecContext], SwitchingDecoder]
