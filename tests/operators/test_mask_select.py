import numpy as np
import pytest

from detectd_runtime.operators.mask_select import mask_select
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import by_image, counts, normal


def inputs(batch, side=6):
    classes = np.random.default_rng(1).integers(0, 4, (batch, 7), np.int32)
    return [normal(0, batch, 7, 5, side, side) * 50, classes, counts(batch, 7)]


def test_agrees_with_torchvision():
    torch = pytest.importorskip("torch")
    from torchvision.models.detection.roi_heads import maskrcnn_inference

    logits, classes, count = inputs(3)
    kept = np.arange(7) < count
    labels = torch.from_numpy(classes[kept]).long() + 1
    (expected,) = maskrcnn_inference(torch.from_numpy(logits[kept]), [labels])
    (found,) = mask_select(logits, classes, count, first_class=1)
    np.testing.assert_allclose(by_image(found, count), expected[:, 0].numpy(), atol=1e-6)


def test_a_class_without_a_plane_gives_zeros():
    logits, classes, count = inputs(1)
    classes[0, :3] = [-2, 4, 2**31 - 1]
    (found,) = mask_select(logits, classes, count, first_class=1)
    assert found[0].any((1, 2)).tolist() == [False] * 3 + [True] * 4


class TestKernel(Checks):
    operator = "DetectdMaskSelect"
    cases = (
        Case("wide", {"first_class": 1}, lambda _, batch: inputs(batch, 34)),
        Case("odd", {"first_class": 2}, lambda _, batch: inputs(batch, 5)),
    )
