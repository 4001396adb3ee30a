"""The frames of an uploaded video file. All of it blocks, so it runs on the stream's own thread."""

from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from detectd.media.decoding import Decoder
from detectd_gateway.errors import Malformed, NotAnImage
from detectd_gateway.video.frames import Frame
from detectd_gateway.video.spool import Spool
from detectd_gateway.video.switching import NewDecoder

_OPTIONS = {
    # FFmpeg knows other formats that are playlists, and would open what they list.
    "format_whitelist": "avi,flv,h264,hevc,ivf,jpeg_pipe,matroska,mjpeg,mov,mpeg,mpegts",
    "protocol_whitelist": "none",
    # While it looks for the streams, it would decode some frames, of any codec and any size.
    "codec_whitelist": "none",
    "analyzeduration": "1000000",  # Microseconds of video.
}
_FORMATS = "MP4, MOV, Matroska, WebM, MPEG-TS, MPEG-PS, AVI, FLV, IVF, or raw H.264, HEVC or MJPEG"
_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"styp")


def frames(spool: Spool, every: int, new_decoder: NewDecoder) -> Generator[Frame, None, None]:
    """Yield one frame in `every`. Of a damaged file, the sound frames come before the error."""
    try:
        with _open(spool) as container:
            stream = _video_stream(container)
            decoder = new_decoder(stream.codec_context)
            video = Decoder(container, stream, decoder.decode)
            for number, time, frame in video:
                if number % every == 0:
                    yield Frame(number, round(time, 6), decoder.pixels(frame))
            video.check_whole(spool.size)
    except (OSError, av.FFmpegError) as error:
        cause = Malformed(f"the video cannot be read: {error.strerror or error}")
        raise spool.failure or cause from None
    if spool.failure:
        raise spool.failure


def _open(spool: Spool) -> InputContainer:
    head = b""
    while len(head) < 8 and (more := spool.read(8 - len(head))):
        head += more
    spool.seek(0)
    is_mp4 = head[4:] in _FIRST_MP4_BOXES
    # If it could seek, FFmpeg would wait for the end of most formats before their first frame. Only
    # an MP4 needs that, and with `ignidx` only one whose index comes last.
    file: Any = spool if is_mp4 else SimpleNamespace(read=spool.read)
    options = _OPTIONS | ({"fflags": "+ignidx"} if is_mp4 else {})
    try:
        container: InputContainer = av.open(
            file, "r", container_options=options, metadata_errors="replace"
        )
    except av.FFmpegError:
        if is_mp4:
            raise OSError("it is damaged or cut short: the MP4 has no sound index") from None
        unknown = NotAnImage(f"the body is not a video file in one of these formats: {_FORMATS}")
        raise spool.failure or unknown from None
    return container


def _video_stream(container: InputContainer) -> VideoStream:
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & Disposition.attached_pic:
            return stream
    raise OSError("it holds no video that can be decoded")
