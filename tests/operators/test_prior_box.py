import numpy as np
import pytest

from detectd_runtime.operators.prior_box import prior_box
from tests.operators.caffe_layer import run_caffe_layer
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import normal

SIZE = {"input_width": 320, "input_height": 240}
LAYERS = {
    "min_size: 10 min_size: 16 step: 8": {"min_sizes": [10.0, 16.0], "step_x": 8.0, "step_y": 8.0},
    "min_size: 30 max_size: 60 aspect_ratio: 2 aspect_ratio: 3 clip: true": {
        "min_sizes": [30.0],
        "max_sizes": [60.0],
        "aspect_ratios": [2.0, 3.0],
        "clip": 1,
    },
    "min_size: 30 min_size: 50 max_size: 60 max_size: 90 aspect_ratio: 1 aspect_ratio: 2"
    " aspect_ratio: 2 flip: false offset: 0.25 step_w: 30 step_h: 20": {
        "min_sizes": [30.0, 50.0],
        "max_sizes": [60.0, 90.0],
        "aspect_ratios": [1.0, 2.0, 2.0],
        "flip": 0,
        "offset": 0.25,
        "step_x": 30.0,
        "step_y": 20.0,
    },
}


@pytest.mark.parametrize("layer", LAYERS)
def test_agrees_with_opencv(layer):
    features, image = np.ones((1, 2, 7, 10), np.float32), np.ones((1, 3, 240, 320), np.float32)
    # Caffe does not clip unless told to; OpenCV does.
    text = layer if "clip" in layer else f"{layer} clip: false"
    variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
    expected = run_caffe_layer(
        "PriorBox", f"prior_box_param {{ {text} {variances} }}", features, image
    )
    (found,) = prior_box(features, **SIZE, **LAYERS[layer])
    np.testing.assert_allclose(found, expected.reshape(1, 2, -1, 4), atol=1e-6)


class TestKernel(Checks):
    operator = "DetectdPriorBox"
    cases = tuple(
        Case(f"layer{index}", SIZE | attributes, lambda _, batch: [normal(0, batch, 2, 7, 10)])
        for index, attributes in enumerate(LAYERS.values())
    )


@pytest.mark.gpu
def test_agrees_with_nvidia(engines):
    sizes, ratios = ([30.0, 50.0], [60.0, 90.0]), [2.0, 3.0]
    inputs = [normal(0, 1, 2, 7, 10), normal(0, 1, 3, 240, 320)]
    attributes = {"minSize": sizes[0], "maxSize": sizes[1], "aspectRatios": ratios, "flip": 1}
    attributes |= {"clip": 1, "variance": [0.1, 0.1, 0.2, 0.2], "imgW": 320, "imgH": 240}
    attributes |= {"stepW": 30.0, "stepH": 20.0, "offset": 0.5}
    (theirs,) = engines.plugin_work("PriorBox_TRT", attributes, inputs, ["float32"]).run()
    attributes = {"min_sizes": sizes[0], "max_sizes": sizes[1], "aspect_ratios": ratios, "clip": 1}
    attributes |= SIZE | {"step_x": 30.0, "step_y": 20.0}
    (ours,) = engines.plugin_work("DetectdPriorBox", attributes, inputs[:1], ["float32"]).run()
    np.testing.assert_allclose(ours.ravel(), theirs.ravel(), atol=1e-6)
