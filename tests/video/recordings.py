"""Videos whose true pictures are known, and the comparing of detections."""

import io
from collections import Counter
from fractions import Fraction

import av
import cv2
import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

# FFmpeg's number for a matrix, and its weights of red and blue.
BT709, BT601 = 1, 6
WEIGHTS = {BT709: (0.2126, 0.0722), BT601: (0.299, 0.114)}
QUICK = {
    "libx264": {"crf": "12", "preset": "veryfast", "x264-params": "b-adapt=0:scenecut=0"},
    "libx265": {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12", "crf": "15"},
}


def panning(photo, frames, size=(320, 224)):
    """RGB frames in which the photo moves left by 6 pixels a frame."""
    wide = cv2.resize(photo, (size[0] + 6 * frames, size[1]), interpolation=cv2.INTER_AREA)
    return [wide[:, 6 * number : 6 * number + size[0]] for number in range(frames)]


def to_yuv(rgb, matrix, full, bits):
    """By the standards' formulas, so that FFmpeg's conversion is not checked against itself."""
    red, blue = WEIGHTS[matrix]
    r, g, b = np.moveaxis(rgb / 255, 2, 0)
    y = red * r + (1 - red - blue) * g + blue * b
    chroma = [(b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)]
    chroma = [cv2.resize(c, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for c in chroma]
    step, top = 2 ** (bits - 8), 2**bits - 1
    planes = [y * top if full else (16 + 219 * y) * step]
    planes += [128 * step + c * (top if full else 224 * step) for c in chroma]
    frame = av.VideoFrame(*y.shape[::-1], "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = values.round().clip(0, top)
    return frame


def record(
    path, frames, codec="libx264", matrix=BT601, full=False, bits=8, turn=0, gop=250, **options
):
    """Write ten frames a second, stored so that a player must turn them `turn` degrees left."""
    with av.open(str(path), "w", container_options=options) as file:
        stream = file.add_stream(codec, 10, dict(QUICK.get(codec, {})))
        stored = [to_yuv(np.rot90(rgb, -turn // 90), matrix, full, bits) for rgb in frames]
        context = stream.codec_context
        context.width, context.height = stored[0].width, stored[0].height
        context.pix_fmt, context.gop_size, context.thread_count = stored[0].format.name, gop, 1
        context.colorspace, context.color_range = matrix, 1 + full
        if codec not in ("libx264", "libx265", "libsvtav1"):
            context.bit_rate = 4_000_000
        if turn:
            stream.set_display_rotation(turn)
        for number, frame in enumerate(stored):
            frame.pts, frame.time_base = number, Fraction(1, 10)
            frame.colorspace, frame.color_range = matrix, 1 + full
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def trimmed(clip, path):
    """Write the clip as an MP4 whose edit list hides the first two frames."""
    with av.open(clip) as source, av.open(path, "w") as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda each: each.size, source.demux()):
            packet.pts, packet.dts = (t - 2 * packet.duration for t in (packet.pts, packet.dts))
            packet.stream = stream
            file.mux(packet)


def by_ffmpeg(path, turn=0):
    """The frames as PNG files, converted by the filters that the `ffmpeg` program uses."""
    with av.open(str(path)) as file:
        graph = av.filter.Graph()
        nodes = [graph.add_buffer(template=file.streams.video[0])]
        nodes += [graph.add("scale"), graph.add("format", "rgb24")]
        nodes += [graph.add("transpose", "cclock") for _ in range(turn // 90)]
        graph.link_nodes(*nodes, graph.add("buffersink")).configure()
        for frame in file.decode(video=0):
            graph.push(frame)
            png = io.BytesIO()
            graph.pull().to_image().save(png, "PNG", compress_level=1)
            yield png.getvalue()


def decoded_where(server, headers=None):
    """Count a server's images and frames by their decoder."""
    counts = Counter()
    metrics = httpx.get(f"{server.url}/metrics", headers=headers)
    for family in text_string_to_metric_families(metrics.text):
        for sample in family.samples:
            if sample.name == "detectd_images_total":
                counts[sample.labels["decoder"]] += sample.value
    return counts


def least_overlap(one, other, confident=0.5):
    """The worst IoU of a confident box in either result with its like in the other."""

    def iou(a, b):
        a, b = (np.array(list(each["box"].values())) for each in (a, b))
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    assert one["image"] == other["image"]
    overlaps = [
        max((iou(a, b) for b in theirs["detections"] if a["label"] == b["label"]), default=0)
        for ours, theirs in [(one, other), (other, one)]
        for a in ours["detections"]
        if a["score"] > confident
    ]
    assert overlaps, "nothing was found with confidence"
    return min(overlaps)
