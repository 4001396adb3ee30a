"""A camera and a file, while the model changes and Triton dies."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import detectd
from detectd.v1 import detector_pb2 as pb
from detectd.v1.detector_pb2_grpc import DetectorStub
from detectd_models.adding import add_source
from detectd_models.options import ImportOptions
from detectd_models.repository import Repository
from tests import serving
from tests.fixtures import MODELS
from tests.supervision.test_faults import TRITON, kill
from tests.video.test_limits import repeated
from tests.video.test_packets import accounted_for, requests


@pytest.mark.slow
def test_videos_outlast_a_new_version_and_a_killed_triton(shared, clip, tmp_path):
    source, (first, *packets) = shared / "models" / MODELS[0], requests(clip)
    replies, ended = [], threading.Event()

    def camera():
        yield first
        for request in itertools.cycle(packets):
            if ended.wait(0.1):
                return
            yield pb.DetectVideoRequest(packet={"data": request.packet.data})

    def watch():
        for reply in DetectorStub(channel).DetectVideo(camera()):
            replies.append(reply)

    with (
        serving.serve(source, "--video-idle-timeout", 120) as server,
        grpc.insecure_channel(server.grpc) as channel,
        detectd.Client(server.url, timeout=None) as client,
        ThreadPoolExecutor() as pool,
    ):
        watching = pool.submit(watch)
        try:
            serving.wait_for(lambda: replies)
            add_source(
                Repository(server.repository), str(source), ImportOptions(resize="letterbox")
            )
            serving.wait_for(lambda: replies[-1].result.version == "2")
            assert not any(each.HasField("gap") for each in replies)

            file = client.detect_video(repeated(clip, tmp_path / "a.mp4", 5))
            assert next(file).frame == 0
            kill(server, TRITON)
            serving.wait_for(lambda: replies[-1].HasField("gap"))
            serving.wait_for(lambda: replies[-1].HasField("result"), 120)
            assert [each.frame for each in file] == list(range(1, 60))
        finally:
            ended.set()
        watching.result()
    assert (numbers := accounted_for(replies)) == list(range(len(numbers)))
