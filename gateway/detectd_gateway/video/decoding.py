"""Packets in, frames out. This is how the gateway decodes video itself, on the CPU.

All of it blocks, so it runs on the stream's own thread.
"""

import gc
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame

from detectd.media import decoding
from detectd_gateway.errors import NotAnImage, TooLarge
from detectd_gateway.images.orientation import Pixels, turn_upright

# By FFmpeg's names, each codec that is accepted, and its decoder.
DECODERS = {name: name for name in ("h264", "hevc", "vp8", "vp9", "mpeg4", "mpeg2video", "mjpeg")}
DECODERS["av1"] = "libdav1d"

_MAX_SIDE = 16_384
# FFmpeg applies its limit to a size that is rounded up to whole blocks, so it gets this much more.
_PADDING_PIXELS = 2 * 64 * _MAX_SIDE
_UNSPECIFIED = 2  # Of a transfer function, or of primaries.


def decoder_name(codec: str) -> str:
    if codec not in DECODERS:
        raise NotAnImage(f"the codec {codec[:80]!r} is not one of: {', '.join(sorted(DECODERS))}")
    return DECODERS[codec]


class PacketDecoder:
    """Takes a codec context that is not open yet. It refuses a large frame before allocating it."""

    def __init__(self, context: VideoCodecContext, max_megapixels: float) -> None:
        decoder_name(context.codec.canonical_name)
        self._context, self._max_megapixels = context, max_megapixels
        self._converter = _Converter()
        self._check_size(context.width, context.height)
        # Streams are what runs in parallel, and threads within one would delay its frames.
        context.thread_count = 1
        most = min(round(max_megapixels * 1e6) + _PADDING_PIXELS, 2**31 - 1)
        context.options = {"max_pixels": str(most)}

    def decode(self, packet: Any) -> list[VideoFrame]:
        """Return the frames that are ready, in display order; with None, all that are left.

        Damage shows as an `av.FFmpegError`, or as a frame that `is_corrupt`.
        """
        try:
            frames = self._context.decode(packet)
        except av.FFmpegError:
            self._check_size(self._context.width, self._context.height)
            raise
        for frame in frames:
            self._check_size(frame.width, frame.height)
        return frames

    def restart(self) -> None:
        """Forget the earlier frames, and keep the stream's parameters."""
        self._context.flush_buffers()

    def pixels(self, frame: VideoFrame, orientation: int = 0) -> Pixels:
        """Convert by the frame's own matrix and range, and turn it as it says unless told how."""
        return turn_upright(
            self._converter.to_rgb(frame), orientation or decoding.orientation(frame)
        )

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_megapixels * 1e6 or max(width, height) > _MAX_SIDE:
            raise TooLarge(
                f"the video's frames have {width} x {height} pixels, over the limit of "
                f"{self._max_megapixels:g} megapixels, or of {_MAX_SIDE} on a side"
            )


class _Converter:
    """Uses the filters of the `ffmpeg` program, and so gives exactly its pixels.

    PyAV's own conversion places 10-bit colour slightly differently, which can change the box that
    wins a close suppression.
    """

    def __init__(self) -> None:
        self._kind: object = None

    def to_rgb(self, frame: VideoFrame) -> Pixels:
        # The filter would not convert these, but it refuses the odd values that some cameras state.
        frame.color_trc = frame.color_primaries = _UNSPECIFIED
        kind = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
        if kind != self._kind:
            self._graph = graph = Graph()
            graph.threads = 1
            source = graph.add_buffer(None, *kind[:2], frame.format, time_base=Fraction(1))
            filters = graph.add("scale"), graph.add("format", "rgb24"), graph.add("buffersink")
            graph.link_nodes(source, *filters).configure()
            if self._kind:
                gc.collect()  # The last graph is a cycle that holds frames.
            self._kind = kind
        self._graph.vpush(frame)
        return np.ascontiguousarray(self._graph.vpull().to_ndarray(), np.uint8)
