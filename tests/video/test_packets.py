"""DetectVideo, and `detect_video` in the SDK over both protocols."""

import asyncio
import random

import grpc
import pytest

import detectd
from detectd.media.packets import Packets
from detectd.transports import Query
from detectd.v1 import detector_pb2 as pb
from detectd.v1.detector_pb2_grpc import DetectorStub
from tests.video.recordings import BT601, BT709, panning, record, trimmed


def requests(path, track=False, every=1):
    return list(Packets(str(path), Query(None, {}), track, every))


@pytest.fixture(scope="module")
def call(server):
    with grpc.insecure_channel(server.grpc) as channel:
        yield lambda sent: list(DetectorStub(channel).DetectVideo(iter(sent), timeout=120))


@pytest.fixture(scope="module")
def whole(call, clip):
    return call(requests(clip))


@pytest.fixture(params=["http", "grpc"])
def url(server, request):
    return server.url if request.param == "http" else f"grpc://{server.grpc}"


def accounted_for(replies):
    return [n for each in replies for n in range(each.frame, each.frame + (each.gap.frames or 1))]


@pytest.mark.parametrize(
    "kind",
    [
        ("a.mov", "libx265", BT709, False, 10, 90),
        ("a.ts", "libx264", BT709, True, 8, 0),
        *(
            pytest.param(kind, marks=pytest.mark.slow)
            for kind in [
                ("a.mkv", "libx264", BT601, True, 8, 270),
                ("a.h264", "libx264", BT601, False, 8, 0),
                ("a.mp4", "libsvtav1", BT709, False, 10, 180),
                ("a.webm", "libvpx-vp9", BT709, True, 8, 0),
                ("a.webm", "libvpx", BT601, False, 8, 0),
                ("a.avi", "mpeg4", BT601, False, 8, 0),
                ("a.mpg", "mpeg2video", BT601, False, 8, 0),
                ("a.mjpeg", "mjpeg", BT601, True, 8, 0),
            ]
        ),
    ],
    ids=str,
)
def test_both_protocols_give_what_the_route_does(server, lines, photo, tmp_path, kind):
    path = record(tmp_path / kind[0], panning(photo, 5), *kind[1:])
    expected = lines(path, track=True, every=4)
    assert expected[-1]["detections"][0]["track_id"]

    for url in (server.url, f"grpc://{server.grpc}"):
        with detectd.Client(url) as client:
            results = list(client.detect_video(path, track=True, every=4))
        assert [each.to_dict() for each in results] == expected
        assert (results[1].frame, results[1].time) == (4, expected[1]["time"])


def test_the_async_client(url, lines, clip):
    async def run():
        async with detectd.AsyncClient(url) as client:
            for _ in range(10):  # The refusal races with the sending.
                with pytest.raises(detectd.NotFoundError):
                    await anext(client.detect_video(clip, "none"))
            return [each.to_dict() async for each in client.detect_video(clip, every=6)]

    assert asyncio.run(run()) == lines(clip, every=6)


def test_the_sdk_raises_what_is_wrong(url, clip, tmp_path):
    (cut := tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    (notes := tmp_path / "notes.mp4").write_text("notes\n" * 99)
    with detectd.Client(url) as client:
        results = client.detect_video(cut, every=100)
        assert next(results).frame == 0
        with pytest.raises(detectd.InvalidRequestError, match="cut short"):
            list(results)
        with pytest.raises(detectd.InvalidRequestError, match="not a video"):
            next(client.detect_video(notes))
        with pytest.raises(detectd.InvalidRequestError, match="unicorn"):
            next(client.detect_video(clip, classes="unicorn"))
        with pytest.raises(FileNotFoundError):
            next(client.detect_video(tmp_path / "none.mp4"))


def test_the_frames_that_a_trimmed_mp4_hides_are_not_counted(url, clip, whole, tmp_path):
    trimmed(clip, tmp_path / "a.mp4")
    with detectd.Client(url) as client:
        results = list(client.detect_video(tmp_path / "a.mp4", every=9))
    assert [(each.frame, each.time) for each in results] == [(0, 0), (9, 0.9)]
    assert results[0][0].score == whole[2].result.detections[0].score


@pytest.mark.parametrize(
    ("fault", "reason"), [("loss", "lost"), ("damage", "damaged"), ("late start", "key frame")]
)
def test_it_goes_on_from_the_next_key_frame(call, clip, whole, fault, reason):
    sent = requests(clip)  # The format, and then three groups of four packets.
    if fault == "loss":
        del sent[6]
        sent[6].packet.lost_before = 1
    elif fault == "damage":
        sent[6].packet.data = sent[6].packet.data[:-20]
    else:
        del sent[1]

    replies = call(sent)

    [gap] = [each for each in replies if each.HasField("gap")]
    assert reason in gap.gap.reason
    if fault == "late start":
        assert accounted_for(replies) == list(range(11))
        assert [each.result for each in replies[1:]] == [each.result for each in whole[4:]]
    else:
        assert accounted_for(replies) == list(range(12))
        assert replies == [*whole[: gap.frame], gap, *whole[8:]]


@pytest.mark.parametrize("name", ["a.h264", "a.mp4"])
def test_a_change_of_size_misses_nothing_and_passes_on_no_identity(call, photo, tmp_path, name):
    """Raw H.264 states its new size in a packet, and an MP4 needs a new format."""
    first, second = (
        requests(record(tmp_path / name, panning(photo, 3, size)), track=True)
        for size in [(320, 224), (336, 240)]
    )

    replies = call(first + second[name == "a.h264" :])

    assert [each.result.image.width for each in replies] == [320] * 3 + [336] * 3
    assert accounted_for(replies) == list(range(6))
    before, after = (
        {found.track_id for each in part for found in each.result.detections}
        for part in (replies[:3], replies[3:])
    )
    assert before and after and not before & after


def test_bad_requests_name_their_fault(call):
    h264 = {"codec": "h264"}
    for request, words in [
        ({"packet": {"data": b"a"}}, "no format"),
        ({"format": {"codec": "gif"}}, "'gif' is not one of"),
        ({"format": {**h264, "orientation": 90}}, "orientation"),
        ({"format": {**h264, "frames_per_second": float("nan")}}, "frames_per_second"),
        ({"format": h264, "packet": {"time": float("inf")}}, "time"),
        ({"format": h264, "packet": {"data": bytes(17 * 2**20)}}, "16 MiB"),
    ]:
        with pytest.raises(grpc.RpcError, match=words):
            call([pb.DetectVideoRequest(**request)])


@pytest.mark.parametrize("rounds", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_mutated_packets_get_results_or_gaps_in_order(call, photo, tmp_path, rounds):
    chance, gaps = random.Random(rounds), 0
    for codec in ("libx264", "libx265", "libvpx-vp9", "mpeg4"):
        path = record(tmp_path / "a.mkv", panning(photo, 8, (64, 48)), codec, gop=4)
        for _ in range(rounds):
            sent = requests(path, every=100)
            for request in chance.sample(sent, 2):
                is_packet = request.HasField("packet")
                part, field = (
                    (request.packet, "data") if is_packet else (request.format, "extradata")
                )
                data = bytearray(getattr(part, field) or b"a")
                at = chance.randrange(min(len(data), chance.choice([12, 9999])))
                data[at : at + chance.choice([1, 50])] = chance.randbytes(1)
                setattr(part, field, bytes(data))
            try:
                replies = call(sent)
            except grpc.RpcError as error:
                assert error.code().name in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
            else:
                assert (numbers := accounted_for(replies)) == sorted(set(numbers))
                gaps += any(each.HasField("gap") for each in replies)
    assert gaps
