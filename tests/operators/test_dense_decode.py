from types import SimpleNamespace

import numpy as np
import pytest

from detectd_runtime.operators.dense_decode import dense_decode
from tests.operators.cases import Case
from tests.operators.checks import Checks

SIZE = {"width": 96, "height": 72}


def case(name, shapes, **attributes):
    def make(rng, batch):
        arrays = [rng.random((batch, *shape), np.float32) for shape in shapes]
        if attributes.get("activation"):
            arrays[-1] = 12 * arrays[-1] - 6
        arrays[-1][1:2] = 0
        return arrays

    return Case(name, attributes, make, atol=2e-5)


V5 = case("v5-seg", [(70, 117)], classes=80, objectness=1)
V8 = case("v8-seg", [(116, 150)], classes=80, channels_first=1)
YOLOX = case("yolox", [(147, 8)], classes=3, objectness=1, strides=[8, 16, 32], **SIZE)
DETR = case("detr", [(20, 4), (20, 92)], classes=91, activation=2, normalized=1, **SIZE)
RT_DETR = case("rt-detr", [(30, 4), (30, 80)], classes=80, activation=1, normalized=1, **SIZE)


class TestKernel(Checks):
    operator = "DetectdDenseDecode"
    cases = (
        V5,
        V8,
        YOLOX,
        DETR,
        RT_DETR,
        case(
            "planes", [(8, 65)], classes=3, channels_first=1, objectness=1, activation=1, corners=1
        ),
        case("softmax-planes", [(10, 9)], classes=4, channels_first=1, objectness=1, activation=2),
    )


def decoded(example):
    inputs = example.make(np.random.default_rng(0), 1)
    return inputs, [output[0] for output in dense_decode(*inputs, **example.attributes)]


def corners(centred):
    torch = pytest.importorskip("torch")
    from torchvision.ops import box_convert

    return box_convert(torch.tensor(centred), "cxcywh", "xyxy").numpy()


def test_yolov5_and_v8_skip_their_mask_coefficients():
    (head,), (boxes, scores) = decoded(V5)
    np.testing.assert_array_equal(boxes, corners(head[0, :, :4]))
    np.testing.assert_array_equal(scores, head[0, :, 5:85] * head[0, :, 4:5])
    (head,), (boxes, scores) = decoded(V8)
    np.testing.assert_array_equal(boxes, corners(head[0, :4].T))
    np.testing.assert_array_equal(scores, head[0, 4:84].T)


def test_yolox_follows_its_grids():
    (head,), (boxes, _) = decoded(YOLOX)
    grids = ((8, 12, 9), (16, 6, 5), (32, 3, 3))
    cells = [(x, y, step) for step, wide, tall in grids for y in range(tall) for x in range(wide)]
    centred = [
        np.array([row[0] + x, row[1] + y, np.exp(row[2]), np.exp(row[3])]) * step
        for row, (x, y, step) in zip(head[0], cells, strict=True)
    ]
    np.testing.assert_allclose(boxes, corners(np.array(centred)), atol=1e-4)


@pytest.mark.parametrize(("example", "model"), [(DETR, "Detr"), (RT_DETR, "RTDetr")])
def test_queries_agree_with_transformers(example, model):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    (head, logits), (boxes, scores) = decoded(example)
    outputs = SimpleNamespace(pred_boxes=torch.tensor(head), logits=torch.tensor(logits))
    processor = getattr(transformers, f"{model}ImageProcessor")()
    (expected,) = processor.post_process_object_detection(outputs, 0, [(72, 96)])
    distances = np.abs(boxes - expected["boxes"].numpy()[:, None]).max(2)
    assert len(distances) == len(boxes)
    assert distances.min(1).max() < 1e-4
    found = scores[distances.argmin(1), expected["labels"].numpy()]
    np.testing.assert_allclose(found, expected["scores"].numpy(), rtol=1e-5)
