import numpy as np
import pytest

from detectd_runtime.operators.roi_align import roi_align
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import HOSTILE, by_image, counts, normal, regions, with_hostile

SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def pyramid(batch, channels):
    shapes = [(int(512 * scale), int(640 * scale)) for scale in SCALES]
    return [normal(3, batch, channels, *shape) for shape in shapes]


@pytest.mark.parametrize("aligned", [0, 1])
@pytest.mark.parametrize("ratio", [0, 1, 2])
def test_one_level_agrees_with_torchvision(ratio, aligned):
    torch = pytest.importorskip("torch")
    from torchvision import ops

    rois, count, features = regions(0, 3, 40, 200, 160), counts(3, 40), normal(1, 3, 5, 20, 25)
    boxes = [torch.from_numpy(rois[image, : count[image, 0]]) for image in range(3)]
    expected = ops.roi_align(torch.from_numpy(features), boxes, (3, 7), 1 / 8, ratio, bool(aligned))
    attributes = {"scales": [1 / 8], "sampling_ratio": ratio, "aligned": aligned}
    (found,) = roi_align(rois, count, features, height=3, width=7, **attributes)
    np.testing.assert_allclose(by_image(found, count), expected.numpy(), atol=2e-5)


def test_a_pyramid_agrees_with_torchvision():
    torch = pytest.importorskip("torch")
    from torchvision import ops

    rois, count, levels = regions(0, 3, 80, 640, 512), counts(3, 80), pyramid(3, 4)
    rois[0, :3] = [[0, 0, side, side] for side in (112, 224, 448)]
    maps = {str(index): torch.from_numpy(level) for index, level in enumerate(levels)}
    boxes = [torch.from_numpy(rois[image, : count[image, 0]]) for image in range(3)]
    expected = ops.MultiScaleRoIAlign(list(maps), 7, 2)(maps, boxes, [(512, 640)] * 3)
    (found,) = roi_align(rois, count, *levels, height=7, width=7, scales=SCALES, sampling_ratio=2)
    np.testing.assert_allclose(by_image(found, count), expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("aligned", [0, 1])
def test_survives_any_region(aligned):
    rois = np.float32([HOSTILE])
    (found,) = roi_align(
        rois, counts(1, 8), *pyramid(1, 2), height=2, width=2, scales=SCALES, aligned=aligned
    )
    assert np.isfinite(found).all()
    assert not found[0, :4].any()


def aligned_case(name, channels, slots, scales, height, width, **attributes):
    def make(_, batch):
        levels = [normal(3, batch, channels, int(96 * s), int(120 * s)) for s in scales]
        return [with_hostile(regions(0, batch, slots, 120, 96)), counts(batch, slots), *levels]

    attributes |= {"height": height, "width": width, "scales": scales, "canonical_size": 60.0}
    return Case(name, attributes, make, atol=1e-4, exact_on_nan=False)


class TestKernel(Checks):
    operator = "DetectdRoiAlign"
    cases = (
        aligned_case("box-head", 140, 24, SCALES, 7, 7, sampling_ratio=2),
        aligned_case("mask-head", 32, 14, SCALES[1:], 9, 14, aligned=1),
        aligned_case("few-channels", 6, 30, SCALES[:2], 2, 3, aligned=1),
        aligned_case("few-regions", 33, 12, SCALES[:1], 2, 2, sampling_ratio=3),
    )
