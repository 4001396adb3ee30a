import numpy as np
import pytest

from detectd_runtime.operators.roi_decode import roi_decode
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import counts, normal, placements, regions


def inputs(batch, slots=30, classes=5):
    return [
        normal(0, batch, slots, classes) * 3,
        normal(1, batch, slots, classes * 4) * 10,
        regions(2, batch, slots, 200, 160),
        counts(batch, slots),
        placements(batch, 200, 160),
    ]


def test_agrees_with_torchvision():
    torch = pytest.importorskip("torch")
    from torchvision.models.detection.roi_heads import RoIHeads

    logits, deltas, rois, count, placement = inputs(3)
    boxes, scores = roi_decode(logits, deltas, rois, count, placement)
    heads = RoIHeads(None, None, None, 0.5, 0.5, 1, 0.25, None, 0, 1, 1000)
    assert not scores[1].any()
    for image in (0, 2):
        head, moves, anchors = (
            torch.from_numpy(part[image, : count[image, 0]]) for part in (logits, deltas, rois)
        )
        expected = heads.postprocess_detections(
            head, moves, [anchors], [placement[image, :1:-1].tolist()]
        )
        corners, best, labels = (part[0].numpy() for part in expected)
        order = np.argsort(-scores[image].ravel())[: np.count_nonzero(scores[image])]
        assert 20 < len(order) < count[image, 0] * 4
        np.testing.assert_allclose(scores[image].ravel()[order], best, 1e-5)
        np.testing.assert_allclose(boxes[image].reshape(-1, 4)[order], corners, atol=1e-3)
        np.testing.assert_array_equal(order % 4 + 1, labels)


class TestKernel(Checks):
    operator = "DetectdRoiDecode"
    cases = (
        Case("coco", {}, lambda _, batch: inputs(batch, 10, 91), atol=1e-3),
        Case("one-class", {"min_size": 20.0}, lambda _, batch: inputs(batch, 33, 2), atol=1e-3),
    )
