import numpy as np
import pytest

from detectd_runtime.operators.box_decode import Code, box_decode
from tests.operators.caffe_layer import detection_rows
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import normal, priors


@pytest.mark.parametrize("in_target", [0, 1])
@pytest.mark.parametrize("code", [Code.CORNER, Code.CENTER_SIZE])
def test_agrees_with_opencv(code, in_target):
    offsets, anchors = normal(0, 1, 50, 4) / 50, priors(1, 50)
    scores = np.linspace([0.1, 0.9], [0.9, 0.1], 50, dtype=np.float32)
    rows = detection_rows(
        offsets,
        scores,
        anchors[:, : 2 - in_target],
        f"code_type: {code.name} variance_encoded_in_target: {str(bool(in_target)).lower()}"
        " share_location: true background_label_id: 0 keep_top_k: 50 confidence_threshold: 0.01"
        " nms_param { nms_threshold: 1 top_k: 50 }",
    )
    (boxes,) = box_decode(offsets, anchors, code=code, variance_in_target=in_target)
    np.testing.assert_allclose(boxes[0], rows[:, 2:], atol=1e-6)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"code": Code.CORNER_SIZE}, [0.24, 0.18, 0.6, 0.3]),
        ({"code": Code.TF_CENTER}, [0.28, 0.11, 0.68, 0.31]),
        ({"code": Code.CORNER, "variance_in_target": 1, "clip": 1}, [1, 1, 0.6, 0.3]),
        ({"code": Code.CORNER, "scale_x": 100.0, "scale_y": 10.0}, [30, 5, 60, 3]),
    ],
)
def test_worked_examples(attributes, expected):
    anchors = np.float32([[[[0.2, 0.1, 0.6, 0.3]], [[0.1, 0.2, 0.2, 0.2]]]])
    if attributes["code"] == Code.TF_CENTER:
        anchors[0, 1, 0, 1] = 0.05
    (boxes,) = box_decode(np.float32([[[1, 2, 0, 0]]]), anchors, **attributes)
    np.testing.assert_allclose(boxes[0, 0], expected, 1e-6)


def shared(_, batch):
    return [normal(0, batch, 300, 4), priors(1, 300)]


def separate(_, batch):
    return [normal(0, batch, 90, 3, 4), np.concatenate([priors(n, 90) for n in range(batch)])]


class TestKernel(Checks):
    operator = "DetectdBoxDecode"
    cases = (
        Case("centre", {"scale_x": 320.0, "scale_y": 240.0}, shared, atol=1e-4),
        Case("corner", {"code": 0, "clip": 1}, separate),
        Case("corner-size", {"code": 2, "variance_in_target": 1}, shared),
        Case("tensorflow", {"code": 3}, separate),
    )
