import numpy as np
import pytest

from detectd_runtime.geometry import mask_windows
from detectd_runtime.manifest import Manifest, MaskPlanes
from detectd_runtime.operators.prototype_masks import prototype_masks
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import counts, normal, regions

SIZE = {"input_width": 96, "input_height": 80}


def inputs(batch, channels_first, width=24):
    head = normal(0, batch, 50, 13)
    settings = np.ones((batch, 4), np.int32)
    settings[3::4, 3] = 0
    return [
        head.swapaxes(1, 2).copy() if channels_first else head,
        normal(1, batch, 9, 20, width),
        regions(2, batch, 10, 96, 80),
        np.random.default_rng(3).integers(0, 50, (batch, 10), np.int32),
        counts(batch, 10),
        settings,
    ]


@pytest.mark.parametrize("channels_first", [0, 1])
def test_is_the_whole_product_inside_each_window_and_zero_elsewhere(channels_first):
    head, prototypes, boxes, indices, count, _ = inputs(4, 0)
    manifest = Manifest(family="test", labels=("a",), width=96, height=80, resize="letterbox")
    planes = MaskPlanes(frame="input", width=24, height=20)
    expected = np.zeros((4, 10, 20, 24))
    for image in range(3):
        whole = np.einsum("km,mhw->khw", head[image, indices[image], 4:], prototypes[image])
        windows = mask_windows(manifest, planes, boxes[image, : count[image, 0]])
        for slot, (x1, y1, x2, y2) in enumerate(windows):
            expected[image, slot, y1:y2, x1:x2] = whole[slot, y1:y2, x1:x2]
    (found,) = prototype_masks(*inputs(4, channels_first), **SIZE, channels_first=channels_first)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert found[0].any((1, 2)).all()


class TestKernel(Checks):
    operator = "DetectdPrototypeMasks"
    cases = (
        Case("yolov8", SIZE | {"channels_first": 1}, lambda _, batch: inputs(batch, 1, 240)),
        Case("odd", SIZE, lambda _, batch: inputs(batch, 0, 23)),
    )
