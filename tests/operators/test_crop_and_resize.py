import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from detectd_runtime.operators.crop_and_resize import crop_and_resize
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import by_image, counts, normal, regions, regions_and_map


def onnx_crop(features, roi, height, width, extrapolation):
    node = helper.make_node(
        "Resize",
        ["features", "roi", "", "sizes"],
        ["crop"],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=extrapolation,
    )
    constants = [
        helper.make_tensor("roi", TensorProto.FLOAT, [8], [0, 0, *roi[:2], 1, 1, *roi[2:]]),
        helper.make_tensor("sizes", TensorProto.INT64, [4], [1, len(features), height, width]),
    ]
    ends = [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in ("features", "crop")]
    graph = helper.make_graph([node], "crop", ends[:1], ends[1:], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"features": features[None]})[0][0]


@pytest.mark.parametrize(("height", "width"), [(5, 7), (1, 1)])
def test_agrees_with_onnx_runtime(height, width):
    rois, count, features = regions(0, 3, 8, 99, 99) / 99, counts(3, 8), normal(1, 3, 2, 20, 25)
    rois[0, 0] = [0.9, 0.8, 0.1, 0.3]  # Flipped.
    (found,) = crop_and_resize(rois, count, features, height=height, width=width, extrapolation=7)
    expected = [
        onnx_crop(features[image], roi, height, width, 7.0)
        for image in range(3)
        for roi in rois[image, : count[image, 0]]
    ]
    np.testing.assert_allclose(by_image(found, count), expected, atol=2e-5)


class TestKernel(Checks):
    operator = "DetectdCropAndResize"
    cases = (
        Case("deep", {"height": 6, "width": 9}, regions_and_map(40, 200)),
        Case("image", {"height": 1, "width": 5, "extrapolation": 7.0}, regions_and_map(3, 200)),
    )


@pytest.mark.gpu
def test_agrees_with_nvidia(engines):
    rois, features = regions(0, 3, 50, 99, 99) / 99, normal(1, 3, 64, 20, 25)
    (theirs,) = engines.plugin_work(
        "CropAndResizeDynamic",
        {"crop_height": 6, "crop_width": 9},
        [features, rois[..., None]],
        ["float32"],
    ).run()
    inputs = [rois, np.full((3, 1), 50, np.int32), features]
    work = engines.plugin_work(
        "DetectdCropAndResize", {"height": 6, "width": 9}, inputs, ["float32"]
    )
    np.testing.assert_allclose(work.run()[0], theirs, atol=1e-4)
