"""A runner's video decoders with FFmpeg's software in the place of NVDEC."""

import av
import numpy as np

from detectd_gateway.video.decoding import PacketDecoder
from detectd_gateway.video.switching import SwitchingDecoder
from detectd_runtime.batch import Call
from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.videos import Videos
from detectd_runtime.wire import Form


def new_context(codec):
    return av.CodecContext.create(codec, "r")


def on_the_cpu(context):
    return SwitchingDecoder(context, 9, lambda *_: None)


def to_rgb(frame):
    """As stored, and by the gateway's own conversion, so that results can be compared exactly."""
    return PacketDecoder(new_context("h264"), 9).pixels(frame.decoded, 1)


class HostVideoRunner(CpuRunner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.videos = Videos(new_context)

    def submit(self, calls):
        return super().submit([_as_pixels(self.videos.with_frames(call)) for call in calls])


def _as_pixels(call):
    parts, table = [call.data], call.table.copy()
    for row, frame in zip(table, call.frames, strict=False):
        if frame:
            pixels = to_rgb(frame).ravel()
            row["offset"], row["length"] = sum(map(len, parts)), len(pixels)
            row["form"] = Form.PIXELS
            parts.append(pixels)
    return Call(np.concatenate(parts), table)
