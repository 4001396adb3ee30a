import numpy as np
import pytest

from detectd_runtime.operators.grid_anchor import grid_anchor
from tests.operators.cases import Case
from tests.operators.checks import Checks


def levels(*shapes, batch=1):
    return [np.ones((batch, 2, *shape), np.float32) for shape in shapes]


def test_ssd_mobilenet_has_its_1917_anchors():
    (priors,) = grid_anchor(*levels((19, 19), (10, 10), (5, 5), (3, 3), (2, 2), (1, 1)))
    assert priors.shape == (1, 2, 1917, 4)
    boxes = priors[0, 0]
    root = np.sqrt(2)
    sides = boxes[:, 2:] - boxes[:, :2]
    np.testing.assert_allclose(boxes[0], 0.5 / 19 + np.array([-0.05, -0.05, 0.05, 0.05]), 1e-6)
    np.testing.assert_allclose(
        sides[1:3], [[0.2 * root, 0.2 / root], [0.2 / root, 0.2 * root]], 1e-6
    )
    np.testing.assert_allclose(sides[19 * 19 * 3 + 5], np.sqrt(0.35 * 0.5), 1e-6)
    np.testing.assert_allclose(sides[-1], np.sqrt(0.95), 1e-6)
    np.testing.assert_allclose(priors[0, 1], np.tile([0.1, 0.1, 0.2, 0.2], (1917, 1)), 1e-6)


def test_cells_run_along_rows():
    (priors,) = grid_anchor(*levels((2, 4)), aspect_ratios=[1.0], reduce_first=0)
    centres = (priors[0, 0, ::2, :2] + priors[0, 0, ::2, 2:]) / 2
    expected = [(x / 8, y / 4) for y in (1, 3) for x in (1, 3, 5, 7)]
    np.testing.assert_allclose(centres, expected, 1e-6)


class TestKernel(Checks):
    operator = "DetectdGridAnchor"
    cases = (
        Case("pyramid", {}, lambda _, batch: levels((19, 15), (10, 8), (1, 1), batch=batch)),
        Case(
            "one-level",
            {"reduce_first": 0, "aspect_ratios": [1.0, 4.0], "min_scale": 0.3},
            lambda _, batch: levels((3, 5), batch=batch),
        ),
    )


@pytest.mark.gpu
def test_agrees_with_nvidia(engines):
    sides = [19, 10, 5, 3, 2, 1]
    inputs = levels(*zip(sides, sides, strict=True))
    attributes = {"minSize": 0.2, "maxSize": 0.95, "aspectRatios": [1.0, 2.0, 1 / 2, 3.0, 1 / 3]}
    attributes |= {"featureMapShapes": sides, "numLayers": 6, "variance": [0.1, 0.1, 0.2, 0.2]}
    parts = engines.plugin_work("GridAnchor_TRT", attributes, inputs[:1], ["float32"] * 6).run()
    theirs = np.concatenate([part.reshape(1, 2, -1, 4) for part in parts], axis=2)
    (ours,) = engines.plugin_work("DetectdGridAnchor", {}, inputs, ["float32"]).run()
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
