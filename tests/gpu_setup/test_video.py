"""Video through a real Triton, whose runner decodes it with software in the place of NVDEC."""

import numpy as np
import pytest
from PIL import Image

import detectd
from tests import serving
from tests.supervision.test_faults import TRITON, kill
from tests.video.recordings import BT709, decoded_where, panning, record
from tests.video.test_limits import repeated


@pytest.fixture
def clip(shared, tmp_path):
    photo = np.asarray(Image.open(shared / "coco/images/000000303653.jpg").convert("RGB"))
    return record(tmp_path / "a.mp4", panning(photo, 12), matrix=BT709, turn=90, gop=4)


def results(url, path, **options):
    with detectd.Client(url, timeout=None) as client:
        return [each.to_dict() for each in client.detect_video(path, **options)]


@pytest.fixture
def on_gpu(machine, repository):
    machine.adapt(repository.get("m"))
    options = "--device", "gpu", "--video-idle-timeout", 120
    with serving.serve(*options, repository=repository.path, env=machine.env) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.mark.slow
def test_the_runner_decodes_and_outlasts_its_own_death(on_gpu, server, clip, tmp_path):
    def found(lines):
        return [(line["frame"], line["time"], line["image"], line["detections"]) for line in lines]

    for options in ({}, {"every": 5, "tile": 200}):
        expected = found(results(server.url, clip, **options))
        for url in (on_gpu.url, f"grpc://{on_gpu.grpc}"):
            assert found(results(url, clip, **options)) == expected
    assert decoded_where(on_gpu) == {"cpu": 4, "gpu": 26}

    longer = repeated(clip, tmp_path / "longer.mp4", 10)
    expected = found(results(on_gpu.url, longer))
    with detectd.Client(on_gpu.url, timeout=None) as client:
        frames = client.detect_video(longer)
        first = [next(frames) for _ in range(5)]
        kill(on_gpu, TRITON)
        before = decoded_where(on_gpu)["gpu"]
        assert found(each.to_dict() for each in [*first, *frames]) == expected
    assert decoded_where(on_gpu)["gpu"] > before + 50
