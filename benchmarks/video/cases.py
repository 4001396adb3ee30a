"""The measurements. The model is YOLOv8n, and cameras are tracked."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from benchmarks.rig import Rig, System
from benchmarks.video.clip import RATE
from detectd import Client
from detectd.load.measure import measure_cameras
from detectd.load.report import Report
from detectd.media.video import Video

# Two for each of an H100's seven decoders.
NVDEC_STREAMS = 14

# The cameras join during a warm-up, at a pace at which the GPU can make their decoders.
WARM_UP, WARM_UP_A_CAMERA = 1, 1 / 8

# The server drops no frame, but falls behind. A frame counts as dropped if it is in a gap, or
# still has no result this many seconds after its measurement has ended.
PATIENCE = 1


def bare_nvdec(rig: Rig, video: Path) -> None:
    command = [sys.executable, "-m", f"{__package__}.nvdec", video, str(NVDEC_STREAMS)]
    outputs = [subprocess.check_output(command, timeout=40) for _ in range(rig.repeats)]
    rig.figures.add("bare NVDEC", [float(output.split()[-1]) for output in outputs])


def describe(rig: Rig, system: System, video: Path) -> None:
    """Show that the video has its bit rate, and objects for the tracker to follow."""
    with Video(video) as frames:
        rig.figures.add("the video, Mbit/s", [8e-6 * video.stat().st_size / frames.seconds])
    with Client(system.grpc) as client:
        results = islice(client.detect_video(video, track=True), RATE)
        rig.figures.add("the video, tracks in a frame", [len(found) for found in results])


def cameras(rig: Rig, system: System, video: Path, count: int) -> None:
    """The warm-up is long, so the repeats are made one measurement."""
    run = _replay(rig, system, video, count, rig.repeats * rig.seconds)
    rig.figures.add_runs(f"{count} cameras", [run])
    rig.figures.add(f"{count} cameras, sent", [count * RATE])


def as_jpeg(rig: Rig, system: System, video: Path, counts: list[int]) -> None:
    """The client decodes each frame and sends it as JPEG. That is done beforehand, and timed.

    The load generator cannot ask for tracking on DetectStream, which favours this way.
    """
    used = time.process_time()
    with Video(video) as frames:
        files = [frame.image for frame in islice(frames, 2 * RATE)]
    used = time.process_time() - used
    rig.figures.add("as JPEG, the client's CPU ms a frame", [1000 * used / len(files)])

    stream = {"url": system.grpc, "stream": True}
    rig.record("as JPEG", system, files, concurrency=16 * len(rig.server_cores), **stream)
    for count in counts:
        if count * RATE < rig.figures.median("as JPEG"):
            rig.record(f"{count} cameras as JPEG", system, files, rate=count * RATE, **stream)


def photos(rig: Rig, system: System, video: Path, count: int, rate: float) -> None:
    """Photos in an open loop, alone and beside `count` cameras."""
    rig.figures.note("photos a second, and cameras beside them", (rate, count))
    seconds = rig.repeats * rig.seconds
    rig.figures.add_runs("photos alone", [rig.load(system, rate=rate, duration=seconds)])
    with ThreadPoolExecutor(1) as pool:
        # The cameras are all running a second before the photos count, and a second after.
        replay = pool.submit(_replay, rig, system, video, count, seconds + 2)
        beside = rig.load(system, rate=rate, warmup=_warm_up(count) + 1, duration=seconds)
    rig.figures.add_runs("photos beside cameras", [beside])
    rig.figures.add_runs("cameras beside photos", [replay.result()])


def _warm_up(cameras: int) -> float:
    return WARM_UP + WARM_UP_A_CAMERA * cameras


def _replay(rig: Rig, system: System, video: Path, count: int, seconds: float) -> Report:
    """Do what `detectd load VIDEO --cameras COUNT --track` does."""
    load = {"duration": seconds, "warmup": _warm_up(count), "timeout": PATIENCE}
    processes = len(rig.generator_cores)
    return measure_cameras(
        str(video), system.grpc, cameras=count, track=True, processes=processes, **load
    )
