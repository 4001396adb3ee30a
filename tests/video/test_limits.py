"""These need a server with limits of its own, and take time."""

import http.client
import itertools
import json
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from urllib.parse import urlsplit

import av
import grpc
import httpx
import pytest

from detectd.v1 import detector_pb2 as pb
from detectd.v1.detector_pb2_grpc import DetectorStub
from tests import memory, serving
from tests.fixtures import MODELS, ON_GPU
from tests.video.recordings import decoded_where, panning, record
from tests.video.test_packets import requests

pytestmark = pytest.mark.slow

LIMITS = "--max-videos 6 --max-video-mb 80 --video-idle-timeout 3"
KEY = {"authorization": "Bearer k"}
PHOTO_LIMITS = "--max-upload-mb 1 --upload-timeout 2"


@pytest.fixture(scope="module")
def server(shared):
    arguments = f"{LIMITS} {PHOTO_LIMITS} --api-key k".split()
    with serving.serve(shared / "models" / MODELS[0], *arguments) as running:
        yield running
        assert "Traceback" not in running.log


def post(server, content, route="/v1/detect/video", **options):
    return httpx.post(server.url + route, content=content, params=options, headers=KEY, timeout=300)


def begin(server, data, length):
    """Send the start of a body."""
    caller = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    headers = {"authorization": "Bearer k", "content-length": str(length)}
    caller.request("POST", "/v1/detect/video", data, headers)
    return closing(caller)


def repeated(clip, path, times):
    """The clip again and again, without encoding it again."""
    with av.open(clip) as source, av.open(path, "w") as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in source.demux() if p.size]
        unit, length = source.streams.video[0].time_base, source.streams.video[0].duration
        for turn in range(times):
            for data, pts, dts, is_key in packets:
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(unit), is_key
                packet.pts, packet.dts = pts + turn * length, dts + turn * length
                packet.duration = length // len(packets)  # Or an MP4 may hide its last frame.
                file.mux(packet)
    return path


def worker_of(server):
    port = urlsplit(server.url).port
    [worker] = [
        each
        for each in server.descendants()
        if any(link.laddr.port == port for link in each.net_connections("tcp"))
    ]
    return worker


def test_a_key_is_needed(server, clip):
    assert httpx.post(f"{server.url}/v1/detect/video", content=b"a").status_code == 401


def test_the_photos_limits_do_not_apply(server, clip, tmp_path):
    data = repeated(clip, tmp_path / "a.mp4", 60).read_bytes()
    assert len(data) > 4 * 2**20

    def slowly():
        for start in range(0, len(data), step := len(data) // 8):
            yield data[start : start + step]
            time.sleep(0.6)

    lines = post(server, slowly(), every=100).text.splitlines()
    assert [json.loads(line)["frame"] for line in lines] == list(range(0, 720, 100))


def test_too_many_bytes_are_refused(server):
    with begin(server, b"", 81 * 2**20) as caller:
        assert caller.getresponse().status == 413
    endless = [struct.pack(">I4s", 2**30, b"mdat"), *[bytes(2**20)] * 81]
    assert "limit of 80 MiB" in post(server, iter(endless)).text


def test_silent_senders_fill_the_places_and_then_lose_them(server, clip):
    data = clip.read_bytes()
    with ExitStack() as stack:
        silent = stack.enter_context(begin(server, b"", len(data)))
        halves = [stack.enter_context(begin(server, data[:-99], len(data))) for _ in range(5)]
        replies = [caller.getresponse() for caller in halves]
        refusal = post(server, data)
        assert refusal.status_code == 503 and "6 videos" in refusal.text
        assert silent.getresponse().status == 408
        for reply in replies:
            assert json.loads(reply.readlines()[-1])["error"]["status"] == 408
    assert post(server, data).status_code == 200


def test_a_silent_grpc_sender_is_ended_and_one_without_a_key_refused(server):
    ended = threading.Event()

    def silent():
        yield pb.DetectVideoRequest(format={"codec": "h264"})
        ended.wait(30)

    with grpc.insecure_channel(server.grpc) as channel:
        for key, words in [("k", "nothing arrived"), ("wrong", "UNAUTHENTICATED")]:
            metadata = [("authorization", f"Bearer {key}")]
            with pytest.raises(grpc.RpcError, match=words):
                next(DetectorStub(channel).DetectVideo(silent(), metadata=metadata))
    ended.set()


def resources(server):
    time.sleep(2)  # The memory of ended videos is freed by then.
    worker, [runner] = worker_of(server), server.descendants("triton_python_backend_stub")
    return {
        "worker": worker.memory_info().rss / 2**20,
        "runner": runner.memory_info().rss / 2**20,
        "gpu": memory.gpu_mib(each.pid for each in server.descendants()) if ON_GPU else 0,
        "files": worker.num_fds(),
        "threads": worker.num_threads(),
    }


def assert_flat(before, after):
    print(before, after)
    for name, most in {"worker": 30, "runner": 30, "gpu": 8, "files": 2, "threads": 6}.items():
        assert after[name] <= before[name] + most, name


def test_an_hour_leaves_memory_flat(server, photo, tmp_path):
    """The video has ten frames a second. Three hours of it have the frames of a camera's hour.

    A file is slower on the GPU, where it has one packet in flight, so one hour is sent there.
    """
    hours = 1 if ON_GPU else 3
    small = record(tmp_path / "small.mp4", panning(photo, 12, (64, 64)))  # NVDEC takes no smaller.
    minute = repeated(small, tmp_path / "minute.mkv", 50).read_bytes()
    long = repeated(small, tmp_path / "long.mkv", 3000 * hours).read_bytes()
    post(server, minute, every=10, track=True).raise_for_status()
    before, decoded = resources(server), decoded_where(server, headers=KEY)
    lines = post(server, long, every=100, track=True).text.splitlines()

    assert json.loads(lines[-1])["time"] == 3600 * hours - 10
    assert_flat(before, resources(server))
    assert not ON_GPU or decoded_where(server, headers=KEY)["gpu"] - decoded["gpu"] == 359


def test_a_thousand_abandoned_streams_leave_memory_flat(server, clip):
    data, packets = clip.read_bytes(), requests(clip)

    def abandon_upload():
        with begin(server, data[:-99], len(data)) as caller:
            (reply := caller.getresponse()).close()
            caller.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return reply.status == 200

    def abandon_camera():
        left, is_admitted = threading.Event(), False
        with grpc.insecure_channel(server.grpc) as channel:
            sent = itertools.chain(packets, iter(left.wait, True))
            replies = DetectorStub(channel).DetectVideo(
                sent, metadata=[("authorization", "Bearer k")]
            )
            with suppress(grpc.RpcError):
                is_admitted = next(replies).HasField("result")
        left.set()
        return is_admitted

    def abandon(times):
        for _ in range(times // 2):
            # One is refused if those before it have not yet given up their places.
            serving.wait_for(abandon_upload)
            serving.wait_for(abandon_camera)
        return resources(server)

    assert_flat(abandon(100), abandon(1000))
    assert not ON_GPU or decoded_where(server, headers=KEY)["gpu"]


def test_a_photo_waits_behind_few_frames_however_many_videos_are_open(server, clip, tmp_path):
    data = repeated(clip, tmp_path / "a.mp4", 8).read_bytes()
    lengths = []
    with ThreadPoolExecutor(5) as pool:
        videos = [pool.submit(post, server, data) for _ in range(5)]
        while not all(video.done() for video in videos):
            metrics = httpx.get(f"{server.url}/metrics", headers=KEY)
            lengths += [
                float(line.split()[-1])
                for line in metrics.text.splitlines()
                if line.startswith("detectd_queue_length")
            ]
    assert all(video.result().text.count("\n") == 96 for video in videos)
    assert lengths and max(lengths) <= (32 if ON_GPU else 2)
