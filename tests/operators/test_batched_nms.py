import numpy as np
import pytest

from detectd_runtime.operators.batched_nms import batched_nms
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.nvidia_nms import NAMES, nvidia_nms

# Confidence, IoU, the most detections, agnostic, multi_label, and the share of classes admitted.
OPTIONS = np.array(
    [
        (0.001, 0.5, 9999, 0, 1, 1),
        (1.0, 0.5, 9999, 0, 1, 1),
        (0.01, 0.3, 9999, 1, 1, 0.8),
        (0.25, 0.45, 9999, 0, 0, 1),
        (0.0, 0.65, 37, 1, 0, 0.5),
        (0.5, 1.0, 9999, 0, 1, 1),
        (0.1, 0.0, 9999, 0, 1, 0.1),
        (0.1, 0.5, 0, 0, 0, 1),
    ]
)


def clustered(rng, shape, objects):
    """Boxes [*shape, 4] in the unit square or just over its edge, gathered around some objects."""
    centres, sizes = rng.random((objects, 2)), rng.uniform(0.05, 0.3, (objects, 2))
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return (corners[rng.integers(objects, size=shape)] + rng.normal(0, 0.01, (*shape, 4))).astype(
        "f4"
    )


def case(name, boxes, classes, score, *, objects=30, scale=1, class_boxes=False, **attributes):
    def make(rng, batch):
        options = np.resize(OPTIONS, (batch, 6))
        words = (classes - attributes.get("renumber", 0) + 31) // 32
        admitted = rng.random((batch, 32 * words)) < options[:, 5:]
        corners = clustered(rng, (batch, boxes, classes)[: 2 + class_boxes], objects)
        return [
            corners if scale == 1 else np.round(corners * scale),
            score(rng.random((batch, boxes, classes), np.float32)).astype(np.float32),
            options[:, :2].astype(np.float32),
            options[:, 2:].astype(np.int32),
            np.packbits(admitted, 1, "little").view(np.int32),
        ]

    return Case(name, {"max_detections": 100} | attributes, make, rtol=1e-6, atol=1e-7)


def one_row_of_options(rng, batch):
    boxes, scores, *options = CASES[0].make(rng, batch)
    return [boxes[:, :, None], scores, *(item[:1] for item in options)]


def on_a_lattice(rng, batch):
    """Small whole corners, some inverted: many overlaps are the threshold, or round to it."""
    _, *rest = case("", 1500, 2, lambda x: x).make(rng, batch)
    first = rng.integers(0, 6, (batch, 1500, 2))
    boxes = np.concatenate([first, first + rng.integers(-1, 7, first.shape)], -1)
    units = np.resize([0.1, 1, 1e-21, 3e18, 1], (batch, 1, 1))
    return [(boxes * units).astype(np.float32), *rest]


CASES = (
    case("sparse", 300, 80, lambda x: x**2000),
    case("every-candidate", 1100, 8, lambda x: x, objects=6),
    case("crowd", 3000, 1, lambda x: x, objects=20, max_detections=300),
    case("ties", 700, 5, lambda x: np.round(x * 2) / 2, objects=4, scale=40),
    case("long-list", 1500, 3, lambda x: x, objects=900, max_detections=1300),
    case("rcnn", 200, 33, lambda x: x**30, class_boxes=True, background=0, renumber=1),
    case("caffe", 900, 3, lambda x: x, scale=300, background=1, class_top_k=400, inclusive=1),
    case("wide", 12, 1000, lambda x: x**4, objects=2, class_top_k=2, max_detections=400),
    case("logits", 50, 4, lambda x: 20 * x - 12, sigmoid=1, clip=1),
    Case("lattice", {"max_detections": 900}, on_a_lattice),
    case("one-box", 1, 1, lambda x: x),
)


class TestKernel(Checks):
    operator = "DetectdBatchedNms"
    cases = (*CASES, Case("shared-options", {"max_detections": 7}, one_row_of_options))


def by_torchvision(boxes, scores, thresholds, settings, words, **given):
    """One image, the slow and obvious way. Returns the kept rows, labels and scores."""
    torch = pytest.importorskip("torch")
    from torchvision.ops import nms

    scores = torch.tensor(scores).sigmoid().numpy() if given.get("sigmoid") else scores
    columns = [c for c in range(scores.shape[1]) if c != given.get("background")]
    labels = {c: columns.index(c) if given.get("renumber") else c for c in columns}
    pairs = [
        (row, column)
        for row, values in enumerate(scores)
        for column in (columns if settings[2] else [max(columns, key=values.__getitem__)])
        if values[column] > thresholds[0] and words[labels[column] // 32] >> labels[column] % 32 & 1
    ]
    pairs.sort(key=lambda pair: -scores[pair])
    rows, found = np.array(pairs, int).reshape(-1, 2).T
    ranks = np.array([(found[:place] == column).sum() for place, column in enumerate(found)])
    corners = boxes[rows, found] if boxes.ndim == 3 else boxes[rows]
    corners = torch.tensor(corners + np.float32([0, 0, 1, 1]) * given.get("inclusive", 0))
    groups = np.where(ranks < given.get("class_top_k", np.inf), found * (not settings[1]), -1)
    kept = []
    for group in set(groups) - {-1}:
        own = np.flatnonzero(groups == group)
        kept += own[nms(corners[own], -torch.tensor(own).float(), thresholds[1]).numpy()].tolist()
    kept = sorted(kept)[: min(settings[0], given["max_detections"])]
    return rows[kept], [labels[column] for column in found[kept]], scores[rows[kept], found[kept]]


@pytest.mark.parametrize("example", CASES, ids=lambda example: example.name)
def test_agrees_with_torchvision(example):
    inputs = example.make(np.random.default_rng(0), len(OPTIONS))
    count, *outputs = batched_nms(*inputs, **example.attributes)
    assert count.any()
    for image, (total,) in enumerate(count):
        boxes, scores, classes, indices = (output[image, :total] for output in outputs)
        own = [item[image] for item in inputs]
        rows, labels, expected = by_torchvision(*own, **example.attributes)
        assert (indices.tolist(), classes.tolist()) == (rows.tolist(), labels)
        np.testing.assert_allclose(scores, expected, rtol=1e-6)
        source = own[0][rows, classes + 1] if own[0].ndim == 3 else own[0][rows]
        np.testing.assert_array_equal(
            boxes, source.clip(0, 1) if "clip" in example.attributes else source
        )
        assert not any(output[image, total:].any() for output in outputs)


def test_drops_what_is_not_a_number():
    boxes = np.float32([[[0, 0, 9, np.inf], [0, np.nan, 9, 9], [0, 0, 9, 9], [0, 0, 9, 9]]])
    scores = np.float32([[[0.9, 0], [0.9, 0], [np.nan, np.nan], [np.nan, 0.5]]])
    options = np.float32([[0.1, 0.5]]), np.int32([[9, 1, 0, 0]]), np.int32([[-1]])
    count, _, _, classes, indices = batched_nms(boxes, scores, *options, max_detections=2)
    assert (count.item(), classes[0, 0], indices[0, 0]) == (1, 1, 3)


def test_an_empty_list_of_boxes_gives_no_detections():
    inputs = CASES[0].make(np.random.default_rng(0), 1)
    outputs = batched_nms(inputs[0][:, :0], inputs[1][:, :0], *inputs[2:], max_detections=2)
    assert not any(output.any() for output in outputs)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_nvidia(library, device, engines, name):
    rng = np.random.default_rng(0)
    boxes = clustered(rng, (3, 1000), 10)
    # No two scores tie, since NVIDIA's order of ties is not defined.
    scores = (rng.permutation(3 * 1000 * 20).reshape(3, 1000, 20) / 60000).astype(np.float32)
    options = [np.float32([[0.98001, 0.5]]), np.int32([[100, 0, 1, 0]]), np.int32([[-1]])]
    ours = device.KernelWork(
        library, "DetectdBatchedNms", {"max_detections": 100}, [boxes, scores, *options]
    ).run()
    theirs = engines.plugin_work(*nvidia_nms(name, boxes, scores, 0.98001, 0.5, 100)).run()
    for image, (total,) in enumerate(ours[0]):
        assert 50 < total == theirs[0][image].item()
        for found, expected in zip(ours[1:4], theirs[1:], strict=True):
            np.testing.assert_allclose(found[image, :total], expected[image, :total], rtol=1e-6)
