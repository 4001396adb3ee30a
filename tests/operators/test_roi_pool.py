import numpy as np
import pytest

from detectd_runtime.operators.roi_pool import roi_pool
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import HOSTILE, by_image, counts, normal, regions, regions_and_map


def test_agrees_with_torchvision():
    torch = pytest.importorskip("torch")
    from torchvision import ops

    rois, count, features = regions(0, 3, 60, 200, 160), counts(3, 60), normal(1, 3, 5, 20, 25)
    rois[0, :3] = [[-20, -4, 20, 36], [500, 500, 600, 600], [90, 90, 40, 40]]
    boxes = [torch.from_numpy(rois[image, : count[image, 0]]) for image in range(3)]
    expected = ops.roi_pool(torch.from_numpy(features), boxes, (3, 7), 1 / 8)
    (found,) = roi_pool(rois, count, features, height=3, width=7, scale=1 / 8)
    np.testing.assert_array_equal(by_image(found, count), expected.numpy())


def test_survives_any_region():
    features = normal(1, 1, 2, 20, 25)
    (found,) = roi_pool(np.float32([HOSTILE]), counts(1, 8), features, height=1, width=1, scale=1)
    assert not found[0, :4].any()
    np.testing.assert_array_equal(found[0, 4, :, 0, 0], features[0].max((1, 2)))


class TestKernel(Checks):
    operator = "DetectdRoiPool"
    cases = (
        Case("deep", {"height": 7, "width": 7, "scale": 0.125}, regions_and_map(130), 0, 0),
        Case("shallow", {"height": 2, "width": 3, "scale": 0.25}, regions_and_map(5), 0, 0),
    )
