"""The resize kernel on video frames in NVDEC's layout, run on the host and held against FFmpeg."""

import struct
import subprocess

import numpy as np
import pytest
from PIL import Image

from detectd_runtime.gpu import nvdec
from detectd_runtime.video_wire import Format
from detectd_runtime.videos import Frame
from tests.runtime.batches import manifest_of, on_cpu, pixel_item, turned
from tests.runtime.conftest import compile_for_the_host
from tests.video.host_videos import to_rgb
from tests.video.recordings import BT601, BT709, to_yuv


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_for_the_host(
        "host_surface.cpp", ["resize.cu"], tmp_path_factory.mktemp("a") / "main"
    )


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", [BT601, BT709])
def test_the_input_is_that_of_ffmpegs_pixels(program, shared, matrix, full, bits):
    photo = Image.open(shared / "coco/images/000000014439.jpg").convert("RGB").resize((330, 210))
    planar = to_yuv(np.asarray(photo), matrix, full, bits)
    planar.colorspace, planar.color_range = matrix, 1 + full
    stored = planar.reformat(format="nv12" if bits == 8 else "p010le")
    form = Format(codec="h264", width=330, height=210, bits=bits, matrix=matrix, full_range=full)
    head = nvdec.surfaces([Frame(stored, form)]).tobytes()
    whole = pixel_item(manifest_of(330, 210), to_rgb(Frame(planar, form)))
    small = manifest_of(96, 64, "letterbox")

    for manifest, item in [(manifest_of(330, 210), whole), (small, turned(small, whole, 6, True))]:
        view = [item.width, item.height, item.orientation, *item.crop, *item.placement]
        request = head + struct.pack("13i4x", manifest.width, manifest.height, *view)
        planes = b"".join(map(bytes, stored.planes))
        run = subprocess.run(program, input=request + planes, capture_output=True, check=True)
        errors = abs(np.frombuffer(run.stdout, np.uint8) - on_cpu(manifest, [item]).ravel())
        # With 10 bits, FFmpeg treats the first and last rows in a way of its own.
        assert errors.max() <= (0 if bits == 8 else 3) and errors.mean() < 0.01
