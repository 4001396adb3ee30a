import numpy as np
import pytest

from detectd_runtime.operators.arithmetic import sigmoid
from detectd_runtime.operators.yolo_decode import yolo_decode
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.darknet_layer import run_head


def case(name, classes, grids, **extra):
    """Each grid is anchors, rows and columns."""

    def make(rng, batch):
        heads = [
            rng.standard_normal((batch, count * (5 + classes), *cells), np.float32)
            for count, *cells in grids
        ]
        for head in heads:
            head[1:2] -= 100
        return [sigmoid(head) for head in heads] if extra.get("new_coords") else heads

    anchors = [10.0 + 7 * index for index in range(2 * sum(grid[0] for grid in grids))]
    attributes = {"classes": classes, "width": 416, "height": 320, "anchors": anchors}
    return Case(name, attributes | extra, make, atol=2e-4)


class TestKernel(Checks):
    operator = "DetectdYoloDecode"
    cases = (
        case("tiny", 80, [(3, 5, 7), (2, 10, 13)], scale_x_y=[1.05, 1.2]),
        case("csp", 3, [(3, 8, 8)], scale_x_y=[2.0], new_coords=1),
        case("many-anchors", 1, [(9, 1, 1), (4, 3, 2), (5, 2, 5)]),
        case("many-classes", 208, [(1, 3, 3)]),
        case("many-odd-classes", 101, [(1, 9, 8)]),
    )


@pytest.mark.parametrize(("scale", "new_coords"), [(1.0, 0), (1.05, 0), (2.0, 1)])
def test_agrees_with_opencv(scale, new_coords):
    head = np.random.default_rng(0).standard_normal((2, 3 * 12, 6, 9), np.float32)
    head = sigmoid(head) if new_coords else head
    section = (
        "[yolo]\nmask=0,1,2\nnum=3\nclasses=7\nanchors=1,2,3,2,4,5\n"
        f"scale_x_y={scale}\nnew_coords={new_coords}"
    )
    boxes, scores = yolo_decode(
        head,
        classes=7,
        width=9 * 32,
        height=6 * 32,
        anchors=[32, 64, 96, 64, 128, 160],
        scale_x_y=[scale],
        new_coords=new_coords,
    )
    expected_boxes, expected_scores = run_head(section, head, 32)
    assert expected_scores.all()
    np.testing.assert_allclose(boxes, expected_boxes, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-5)


def test_heads_follow_one_another():
    tiny = TestKernel.cases[0]
    coarse, fine = tiny.make(np.random.default_rng(0), 1)
    own = {"anchors": tiny.attributes["anchors"][6:], "scale_x_y": [1.2]}
    both, second = (
        yolo_decode(coarse, fine, **tiny.attributes),
        yolo_decode(fine, **tiny.attributes | own),
    )
    for whole, part in zip(both, second, strict=True):
        np.testing.assert_array_equal(whole[:, 3 * 5 * 7 :], part)
