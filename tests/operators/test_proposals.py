import numpy as np
import pytest

from detectd_runtime.operators.proposals import proposals
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import distinct, normal, placements

WIDTH, HEIGHT = 160, 128


def pyramid(batch, strides, **attributes):
    """Return the inputs and attributes of torchvision's RPN with three anchors on each level."""
    inputs, anchors = [placements(batch, WIDTH, HEIGHT)], []
    for level, stride in enumerate(strides):
        shape = (HEIGHT // stride, WIDTH // stride)
        inputs.append(distinct(level, batch, 3, *shape) * 4 - 2 + np.float32(level * 1e-5))
        inputs.append(normal(level, batch, 12, *shape) / 2)
        reach = np.round(2 * stride * np.sqrt([[2, 0.5], [1, 1], [0.5, 2]]))
        anchors += np.hstack([-reach, reach]).ravel().tolist()
    steps = np.repeat(strides, 2).astype(float).tolist()
    return inputs, {"anchors": anchors, "strides": steps, **attributes}


@pytest.mark.parametrize("strides", [[8], [4, 8, 16, 32]])
@pytest.mark.parametrize(("most", "min_size", "min_score"), [(50, 0.001, -9.0), (600, 12.0, 0.0)])
def test_agrees_with_torchvision(strides, most, min_size, min_score):
    torch = pytest.importorskip("torch")
    from torchvision.models.detection import rpn
    from torchvision.models.detection.image_list import ImageList

    (placement, *heads), attributes = pyramid(3, strides, pre_nms_top_k=200, max_proposals=most)
    heads[1][:, 2, ::3] = 9  # Past the clamp on growth.
    tensors = [torch.from_numpy(head) for head in heads]
    network = rpn.RegionProposalNetwork(
        rpn.AnchorGenerator([[4 * stride] for stride in strides], [[0.5, 1, 2]] * len(strides)),
        lambda _: (tensors[::2], tensors[1::2]),
        *(0.7, 0.3, 256, 0.5),
        pre_nms_top_n={"testing": 200},
        post_nms_top_n={"testing": most},
        nms_thresh=0.7,
        score_thresh=1 / (1 + np.exp(-min_score)),
    ).eval()
    network.min_size = min_size
    images = ImageList(torch.zeros(3, 3, HEIGHT, WIDTH), placement[:, :1:-1].tolist())
    expected, _ = network(images, dict(enumerate(tensors[::2])))

    rois, count, scores = proposals(
        placement, *heads, **attributes, min_size=min_size, min_score=min_score
    )
    for image, boxes in enumerate(expected):
        assert count[image] == len(boxes) > 20
        np.testing.assert_allclose(rois[image, : len(boxes)], boxes.numpy(), atol=1e-3)
        assert (np.diff(scores[image, : len(boxes)]) <= 0).all()
        assert not rois[image, len(boxes) :].any()


def test_caffe_drops_small_boxes_first_and_includes_the_last_pixel():
    objectness = np.float32([0, 0, 0, 0.9, 0.8, 0.7]).reshape(1, 2, 1, 3)
    deltas = np.zeros((1, 4, 1, 3), np.float32)
    deltas[0, 2, 0, 0] = -5
    inputs = (np.int32([[0, 0, 45, 100]]), objectness, deltas)
    attributes = {"anchors": [0, 0, 10, 10], "strides": [20, 20], "min_size": 5, "max_proposals": 3}
    rois, count, _ = proposals(*inputs, **attributes, pre_nms_top_k=2, caffe=1)
    assert rois[0, : count.item()].tolist() == [[20, 0, 30, 10], [40, 0, 44, 10]]
    rois, count, _ = proposals(*inputs, **attributes, pre_nms_top_k=2)
    assert rois[0, : count.item()].tolist() == [[20, 0, 30, 10]]


def heads_case(name, strides, background=False, **attributes):
    def make(_, batch):
        inputs, _ = pyramid(batch, strides)
        for objectness in inputs[1::2]:
            objectness[1:2] = -np.inf
        if background:
            inputs[1::2] = [np.hstack([-half, half]) for half in inputs[1::2]]
        return inputs

    return Case(name, pyramid(1, strides, **attributes)[1], make, atol=1e-3)


class TestKernel(Checks):
    operator = "DetectdProposals"
    cases = (
        heads_case("pyramid", [1, 8, 32], pre_nms_top_k=500, max_proposals=450),
        heads_case("sparse", [8, 16], pre_nms_top_k=900, max_proposals=300, min_score=1.5),
        heads_case(
            "caffe",
            [4],
            background=True,
            pre_nms_top_k=2500,
            max_proposals=380,
            iou=0.1,
            min_size=12.0,
            weights=[1.0, 2.0, 3.0, 4.0],
            caffe=1,
        ),
    )
