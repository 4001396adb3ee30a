import json
import random
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest

from detectd import schema
from detectd_gateway.video import files
from tests.client.videos import write
from tests.video import recordings
from tests.video.host_videos import on_the_cpu
from tests.video.recordings import BT601, BT709, least_overlap, panning, record

KINDS = [
    ("a.mp4", "libx264", BT709, False, 8, 0),
    ("a.mov", "libx265", BT709, False, 10, 90),
    ("a.mkv", "libx264", BT601, True, 8, 180),
    ("a.mp4", "libx264", BT709, True, 10, 270),
]
RARER_KINDS = [
    ("a.ts", "libx264", BT709, True, 8, 0),
    ("a.h264", "libx264", BT601, False, 8, 0),
    ("a.hevc", "libx265", BT601, True, 8, 0),
    ("a.flv", "libx264", BT709, False, 8, 0),
    ("a.webm", "libvpx-vp9", BT709, True, 8, 0),
    ("a.ivf", "libvpx", BT601, False, 8, 0),
    ("a.mp4", "libsvtav1", BT709, False, 10, 90),
    ("a.avi", "mpeg4", BT601, False, 8, 0),
    ("a.mpg", "mpeg2video", BT601, False, 8, 0),
    ("a.mjpeg", "mjpeg", BT601, True, 8, 0),
]


@pytest.mark.parametrize(
    "kind", KINDS + [pytest.param(kind, marks=pytest.mark.slow) for kind in RARER_KINDS], ids=str
)
def test_a_frame_gives_what_ffmpegs_png_of_it_gives(http, lines, photo, tmp_path, kind):
    name, *coding, turn = kind
    path = record(tmp_path / name, panning(photo, 5), *coding, turn)

    results = lines(path, every=2, confidence=0.2)

    assert [result["frame"] for result in results] == [0, 2, 4]
    for result, png in zip(results, list(recordings.by_ffmpeg(path, turn))[::2], strict=True):
        expected = http.post("/v1/detect?confidence=0.2", content=png).json()
        assert result["image"] == {"width": 320, "height": 224}
        assert least_overlap(result, expected) > 0.9


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS[:3], ids=str)
def test_nvdec_decodes_all_but_the_first_frame(server, lines, photo, tmp_path, kind):
    path = record(tmp_path / kind[0], panning(photo, 9), *kind[1:])
    before = recordings.decoded_where(server)
    lines(path)
    assert recordings.decoded_where(server) - before == {"cpu": 1, "gpu": 8}


def test_the_lines_are_documented(http):
    reply = http.get("/openapi.json").json()["paths"]["/v1/detect/video"]["post"]["responses"][
        "200"
    ]
    line = reply["content"]["application/x-ndjson"]["schema"]
    assert "type" not in line and line["anyOf"][0]["$ref"].endswith("/FrameResult")


class Uploaded:
    """A spool whose upload has ended."""

    failure = None

    def __init__(self, file, size):
        self.read, self.seek, self.tell, self.size = file.read, file.seek, file.tell, size


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", [BT601, BT709])
def test_colours_are_the_videos_own(tmp_path, matrix, full, bits):
    """A detector hardly notices the wrong matrix, so this looks at the pixels."""
    colour = np.full((32, 32, 3), [200, 40, 90])
    path = record(tmp_path / "a.mp4", [colour], "libx264", matrix, full, bits)
    with path.open("rb") as file:
        [frame] = files.frames(Uploaded(file, path.stat().st_size), 1, on_the_cpu)
    assert abs(frame.pixels - colour).max() <= 3


def test_objects_keep_their_identities_in_display_order(lines, clip):
    results = [schema.FrameResult(**line) for line in lines(clip, track=True, classes="horse")]

    assert [(each.frame, each.time) for each in results] == [(n, n / 10) for n in range(12)]
    # Some models see a second horse, further to the right.
    horses = [min(r.detections, key=lambda d: d.box.x1) for r in results if r.detections]
    assert len(horses) >= 10 and {horse.track_id for horse in horses} == {1}
    assert horses[-1].box.x2 < horses[0].box.x2 - 30


def test_results_come_before_the_upload_ends(server, clip):
    data, address = clip.read_bytes(), urlsplit(server.url)
    head = b"POST /v1/detect/video HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(data)
    with socket.create_connection((address.hostname, address.port), 20) as caller:
        caller.sendall(head + data[:-100])
        with caller.makefile("rb") as reply:
            assert any(line.startswith(b'{"frame":0,') for line in reply)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_video_that_is_cut_short_says_so_after_its_frames(lines, photo, tmp_path, name):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = record(tmp_path / name, panning(photo, 12, (96, 64)), gop=2, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])

    *results, last = lines(path, every=4)

    assert [result["frame"] for result in results] == [0, 4]
    assert last["error"]["status"] == 400 and "cut short" in last["error"]["detail"]


def test_what_is_wrong_from_the_start_gets_its_own_status(http, clip, photo, tmp_path):
    def refusal(body, query="", path="/v1/detect/video"):
        reply = http.post(f"{path}?{query}", content=body)
        return f"{reply.status_code} {reply.json()['detail']}"

    video, frames = clip.read_bytes(), panning(photo, 2, (96, 64))
    assert refusal(video, "every=0").startswith("422 every")
    assert refusal(video, "track=perhaps").startswith("422 track")
    assert refusal(video, "classes=unicorn").startswith("422 classes")
    assert refusal(video, path="/v1/models/none/detect/video").startswith("404")
    assert refusal(b"").startswith("415")
    assert refusal(b"some notes\n" * 500).startswith("415")
    assert refusal(record(tmp_path / "a.mkv", frames, "ffv1").read_bytes()).startswith(
        "415 the codec 'ffv1'"
    )
    assert "cut short" in refusal(record(tmp_path / "a.mp4", frames).read_bytes()[:2000])
    assert "not in a form" in http.post("/v1/detect/video", files={"video": video}).text


@pytest.mark.parametrize(
    ("name", "codec", "shape"),
    [("a.mp4", "mjpeg", (16, 16_400, 3)), ("a.ts", "mpeg2video", (3008, 4000, 3))]
    + [
        pytest.param(name, "libx264", (3008, 4000, 3), marks=pytest.mark.slow)
        for name in ("a.h264", "a.flv")
    ],
)
def test_a_large_frame_is_refused(http, tmp_path, name, codec, shape):
    form = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    path = write(tmp_path / name, [np.zeros(shape, np.uint8)], codec, form)
    reply = http.post("/v1/detect/video", content=path.read_bytes())
    assert reply.status_code == 413 and "9 megapixels" in reply.text


def test_a_playlist_opens_nothing(http, clip):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"
        for target in (url, clip, f"file:{clip}"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for playlist in (hls, f"ffconcat version 1.0\nfile '{target}'\n"):
                assert http.post("/v1/detect/video", content=playlist).status_code == 415
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("rounds", [6, pytest.param(150, marks=pytest.mark.slow)])
def test_mutated_videos_get_results_or_a_clear_error(http, photo, tmp_path, rounds):
    chance, frames = random.Random(rounds), panning(photo, 4, (64, 48))
    statuses = set()
    kinds = [("a.mp4", "libx264"), ("a.mkv", "libx265"), ("a.ts", "libx264"), ("a.avi", "mpeg4")]
    for name, codec in [*kinds, ("a.webm", "libvpx-vp9"), ("a.flv", "libx264")]:
        whole = record(tmp_path / name, frames, codec).read_bytes()
        for _ in range(rounds):
            data = bytearray(whole)
            for _ in range(chance.choice([1, 4, 30])):
                # The containers' own structures are near the ends.
                at = chance.choice([chance.randrange(len(data)), chance.randrange(-700, 700)])
                data[at : at + chance.choice([1, 1, 1, 9])] = chance.randbytes(1)
            reply = http.post("/v1/detect/video?every=100", content=bytes(data))
            last = json.loads(reply.text.splitlines()[-1])
            statuses.add(last.get("error", last).get("status", 200))
    assert {200, 400} <= statuses <= {200, 400, 413, 415}
