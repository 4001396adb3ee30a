import numpy as np

from detectd_runtime.operators.grid_anchor import grid_anchor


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
