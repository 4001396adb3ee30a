"""A migrated graph in TensorRT gives what the original gives with NVIDIA's plugins."""

import numpy as np
import pytest

from tests.migration import graphs

pytestmark = pytest.mark.gpu


def first_image(case):
    """This plugin of the older kind fails on a batch in an ONNX graph."""
    return case._replace(inputs=[array[:1] for array in case.inputs])


# The EfficientNMS_TRT of TensorRT 8.6.0 has no `class_agnostic`, so only the CPU tests cover that.
ORIGINALS = {
    "batched": graphs.batched_nms("BatchedNMS_TRT", backgroundLabelId=1),
    "batched-class-boxes": graphs.batched_nms(shareLocation=0),
    "batched-pixels": graphs.batched_nms(isNormalized=0, clipBoxes=0),
    "efficient": graphs.efficient_nms(),
    "efficient-centres": graphs.efficient_nms(box_coding=1, score_activation=1),
    "efficient-anchors": graphs.efficient_nms(True, box_coding=1, background_class=2),
    "efficient-corner-anchors": graphs.efficient_nms(True),
    "ssd": graphs.ssd_nms(),
    "ssd-tensorflow": graphs.ssd_nms(codeType=3, confSigmoid=1, varianceEncodedInTarget=1),
    "ssd-dynamic": graphs.ssd_nms("NMSDynamic_TRT", inputOrder=[0, 1, 2]),
    "ssd-class-boxes": graphs.ssd_nms("NMSDynamic_TRT", shareLocation=0, codeType=2),
    "proposal": first_image(graphs.proposal("Proposal")),
    "proposal-dynamic": graphs.proposal(nms_iou_threshold=0.7, post_nms_top_n=100),
}


def run(engines, model, case):
    return engines.EngineWork(engines.Engine(model), case.inputs).run()


@pytest.mark.parametrize("name", ORIGINALS)
def test_gives_the_originals_outputs(engines, name):
    case = ORIGINALS[name]
    batch = len(case.inputs[0])
    expected = run(engines, case.original(batch), case)
    found = run(engines, case.migrated("batch" if batch > 1 else 1), case)
    # NVIDIA's box decoder takes its exponentials in FP16.
    atol = 1e-3 if name.startswith("ssd") else 1e-4
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol)
    if name.startswith("ssd"):
        assert found[1].view(np.int32).ravel()[0] == graphs.KEPT
        assert found[1].tobytes() == expected[1].tobytes()


def test_normalize_gives_its_definition(engines):
    """Normalize_TRT needs cuBLAS, which an engine of plugins alone is built without."""
    case = graphs.normalize()
    features, weights = case.inputs[0], np.reshape(case.attributes["weights"], (-1, 1, 1))
    expected = features / np.linalg.norm(features, axis=1, keepdims=True) * weights
    np.testing.assert_allclose(run(engines, case.migrated(), case)[0], expected, rtol=1e-5)
