"""A video that moves between the gateway's decoder and a runner's gives what FFmpeg alone does."""

import asyncio
import random
import threading
from functools import partial
from types import SimpleNamespace

import av
import pytest

from detectd.media.decoding import Decoder
from detectd_gateway.images.items import GpuFrame
from detectd_gateway.video import switching
from detectd_gateway.video.decoding import PacketDecoder
from detectd_gateway.video.frames import Missed
from detectd_gateway.video.packets import Receiver
from detectd_gateway.video.remote import RemoteDecoder
from detectd_runtime import videos
from detectd_runtime.geometry import Rect
from detectd_runtime.video_wire import PACKETS_A_MESSAGE, Reply
from detectd_runtime.wire import Form, Item
from tests.runtime.batches import OPTIONS, call_of, manifest_of
from tests.serving import wait_for
from tests.video import recordings
from tests.video.host_videos import new_context, to_rgb
from tests.video.recordings import BT601, BT709, panning, record, trimmed
from tests.video.test_packets import requests

MANIFEST = manifest_of(8, 8)


class Runner:
    """It is reached as a `ServedModel` is, with no Triton between."""

    def __init__(self, loop):
        self.videos = videos.Videos(new_context)
        self.loop, queues = loop, {"packets": self, "first_packets": self}
        model = SimpleNamespace(state="ready", require_ready=lambda: None, **queues)
        self.open_remote = partial(RemoteDecoder, loop, model)

    def submit(self, items):
        (found,) = self.videos.submit(call_of(MANIFEST, items)).result()
        replies = self.loop.create_future()
        replies.set_result([Reply.model_validate_json(line) for line in found.splitlines()])
        return replies

    def find(self, name):
        item = Item(name, Form.FRAME, 1, 1, 1, Rect(0, 0, 1, 1), Rect(0, 0, 1, 1), OPTIONS)
        return next(iter(self.videos.with_frames(call_of(MANIFEST, [item])).frames), None)

    def restart(self):
        self.videos.close()
        self.videos = videos.Videos(new_context)


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(switching, "_FIRST_PAUSE_SECONDS", 0)
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield (runner := Runner(loop))
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0.05), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    runner.videos.close()


def read(path, new_decoder):
    with av.open(str(path)) as file:
        decoder = new_decoder((stream := file.streams.video[0]).codec_context)
        for number, time, frame in Decoder(file, stream, decoder.decode):
            yield number, time, decoder.pixels(frame)


def play(path, runner, faults=0.0, seed=0):
    """Hold a few frames at a time, as a stream does. Return them, and how many the runner gave."""
    chance, ahead, shown, from_runner = random.Random(seed), [], [], 0

    def show(number, time, pixels):
        nonlocal from_runner
        if isinstance(pixels, GpuFrame):
            frame = runner.find(pixels.name)
            pixels = to_rgb(frame) if frame else pixels.pixels()
            from_runner += bool(frame)
        shown.append((number, time, pixels.tobytes()))

    def new_decoder(context):
        return switching.SwitchingDecoder(context, 9, runner.open_remote)

    for frame in read(path, new_decoder):
        ahead.append(frame)
        if chance.random() < faults:
            runner.restart()
        while len(ahead) > chance.randrange(5):
            show(*ahead.pop(0))
    if faults:
        runner.restart()  # The file has been closed by now.
    for frame in ahead:
        show(*frame)
    return shown, from_runner


def by_ffmpeg_alone(path):
    frames = read(path, partial(PacketDecoder, max_megapixels=9))
    return [(number, time, pixels.tobytes()) for number, time, pixels in frames]


@pytest.mark.parametrize(
    ("name", "codec", "matrix", "full", "bits", "settings"),
    [
        ("a.mp4", "libx264", BT709, False, 8, "b-adapt=0:scenecut=0"),
        ("a.h264", "libx264", BT601, True, 8, "bframes=0"),
        ("a.avi", "libx264", BT601, False, 8, "b-adapt=0"),
        ("a.ts", "libx264", BT709, True, 10, "b-adapt=0:scenecut=0:open-gop=1"),
        ("a.mkv", "libx265", BT709, False, 10, "log-level=none:pools=none:open-gop=1"),
    ],
)
def test_no_frame_is_lost_repeated_or_changed(
    runner, photo, tmp_path, monkeypatch, name, codec, matrix, full, bits, settings
):
    monkeypatch.setitem(recordings.QUICK, codec, {f"{codec[3:]}-params": settings})
    frames = panning(photo, 40, (96, 64))
    path = record(tmp_path / name, frames, codec, matrix, full, bits, gop=7)
    expected = by_ffmpeg_alone(path)

    assert play(path, runner) == (expected, 39)
    for seed in range(8):
        shown, from_runner = play(path, runner, 0.1, seed)
        assert shown == expected and 0 < from_runner < 39


def test_a_new_size_or_depth_goes_back_to_the_runner(runner, photo, tmp_path):
    parts = [
        record(tmp_path / "part.h264", panning(photo, 12, size), bits=bits, gop=4).read_bytes()
        for size, bits in [((96, 64), 8), ((128, 96), 8), ((128, 96), 10)]
    ]
    (path := tmp_path / "a.h264").write_bytes(b"".join(parts))
    shown, from_runner = play(path, runner)
    assert shown == by_ffmpeg_alone(path) and from_runner >= 20


def test_frames_that_an_edit_list_hides_stay_hidden(runner, clip, tmp_path):
    trimmed(clip, tmp_path / "a.mp4")
    assert play(tmp_path / "a.mp4", runner)[0] == by_ffmpeg_alone(tmp_path / "a.mp4")


def test_a_video_with_distant_key_frames_stays_on_the_cpu(runner, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(switching, "_MOST_PACKETS", 10)
    path = record(tmp_path / "a.mp4", panning(photo, 20, (96, 64)))
    shown, from_runner = play(path, runner)
    assert shown == by_ffmpeg_alone(path) and from_runner < 10


def test_the_runner_keeps_only_what_is_still_wanted(runner, clip, monkeypatch):
    frames = read(clip, lambda context: switching.SwitchingDecoder(context, 9, runner.open_remote))
    _, kept, dropped = (next(frames)[2] for _ in range(3))
    names, dropped = (kept.name, dropped.name), None
    for _ in range(4):
        next(frames)
    assert [bool(runner.find(name)) for name in names] == [True, False]
    frames.close()
    assert runner.find(kept.name)
    del kept
    wait_for(lambda: not runner.find(names[0]))


def test_a_video_that_its_gateway_forgot_is_closed(runner, clip, monkeypatch):
    frames = read(clip, lambda context: switching.SwitchingDecoder(context, 9, runner.open_remote))
    _, kept = (next(frames)[2] for _ in range(2))
    monkeypatch.setattr(videos, "_IDLE_SECONDS", 0)
    assert not runner.find(kept.name)
    frames.close()


def received(runner, sent, open_remote, chance, faults):
    """Return a camera's frames and gaps, and how many frames the runner gave."""
    shown, from_runner = [], []

    async def shares():
        left = list(sent)
        while share := left[: chance.randint(1, PACKETS_A_MESSAGE)]:
            del left[: len(share)]
            if chance.random() < faults:
                runner.restart()
            yield share

    async def receive():
        new_decoder = partial(switching.SwitchingDecoder, max_megapixels=9, open_remote=open_remote)
        stream = SimpleNamespace(new_decoder=new_decoder, run=asyncio.to_thread)
        async for each in Receiver(1, stream).frames(shares()):
            if isinstance(each, Missed):
                shown.append((each.first, each.frames, str(each.reason)))
                continue
            if isinstance(pixels := each.pixels, GpuFrame):
                from_runner.append(kept := runner.find(pixels.name))
                pixels = to_rgb(kept) if kept else await asyncio.to_thread(pixels.pixels)
            shown.append((each.number, each.time, pixels.tobytes()))

    asyncio.run_coroutine_threadsafe(receive(), runner.loop).result()
    return shown, sum(map(bool, from_runner))


@pytest.mark.parametrize("seed", range(12))
def test_a_camera_gives_the_same_however_its_packets_are_grouped(runner, photo, tmp_path, seed):
    """Some seeds lose a packet on its way here, and some restart the runner."""
    chance = random.Random(seed)
    sent = requests(record(tmp_path / "a.mp4", panning(photo, 40, (96, 64)), gop=7))
    if seed % 2:
        del sent[lost := chance.randrange(2, 30)]
        sent[lost].packet.lost_before = 1
    expected, _ = received(runner, sent, lambda *_: None, chance, 0)

    shown, from_runner = received(runner, sent, runner.open_remote, chance, seed % 3 / 10)

    assert shown == expected
    assert from_runner > (0 if seed % 6 else 38)


def test_what_is_no_message_gets_a_problem(runner):
    call = call_of(
        MANIFEST, [Item(b"{", Form.PACKET, *[0] * 3, *[Rect(0, 0, 0, 0)] * 2, OPTIONS)] * 3
    )
    call.table["offset"][1:] = -5, 2**31 - 1
    (found,) = runner.videos.submit(call).result()
    assert [bool(Reply.model_validate_json(line).problem) for line in found.splitlines()] == [
        True
    ] * 3
