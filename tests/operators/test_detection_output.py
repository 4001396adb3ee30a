import numpy as np
import pytest

from detectd_runtime.operators.detection_output import detection_output
from tests.operators.caffe_layer import detection_rows
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import assert_attributes_of_parts, distinct, normal, priors

KEPT, TOP_K, CONFIDENCE, IOU = 40, 45, 0.3, 0.2
ATTRIBUTES = {"max_detections": KEPT, "class_top_k": TOP_K, "background": 0}


def inputs(batch, shared, boxes=300, classes=4):
    return [
        normal(0, batch, boxes, *([] if shared else [classes]), 4),
        distinct(1, batch, boxes, classes),
        priors(2, boxes),
        np.float32([[CONFIDENCE, IOU]]),
        np.int32([[KEPT, 0, 1, 0]]),
        np.int32([[-1]]),
    ]


@pytest.mark.parametrize("shared", [True, False])
def test_agrees_with_opencv(shared):
    offsets, scores, anchors, *options = inputs(2, shared)
    count, boxes, best, classes, _ = detection_output(
        offsets, scores, anchors, *options, **ATTRIBUTES
    )
    for image in range(2):
        expected = detection_rows(
            offsets[image],
            scores[image],
            anchors,
            f"code_type: CENTER_SIZE share_location: {str(shared).lower()} background_label_id: 0"
            f" keep_top_k: {KEPT} confidence_threshold: {CONFIDENCE}"
            f" nms_param {{ nms_threshold: {IOU} top_k: {TOP_K} }}",
        )
        assert count[image] == len(expected) == KEPT
        found = np.column_stack([classes[image], best[image], boxes[image]])
        np.testing.assert_allclose(found, expected, atol=1e-6)


def varied(shared):
    def make(_, batch):
        offsets, scores, anchors, _, settings, class_filter = inputs(batch, shared)
        thresholds = np.resize([[0.3, 0.2], [1, 0.5], [0.97, 0.6]], (batch, 2))
        return [offsets, scores, anchors, thresholds, settings, class_filter]

    return make


class TestKernel(Checks):
    operator = "DetectdDetectionOutput"
    cases = (
        Case("caffe", ATTRIBUTES | {"renumber": 1, "scale_x": 320.0}, varied(True), atol=1e-4),
        Case("class-boxes", ATTRIBUTES | {"code": 3, "clip": 1}, varied(False)),
    )

    def test_the_table_has_the_twins_attributes(self, row, library):
        assert_attributes_of_parts(row, library, "DetectdBoxDecode", "DetectdBatchedNms")
