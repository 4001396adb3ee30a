import struct
from itertools import groupby

import numpy as np
import pytest

from detectd_runtime.operators.region import region
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.darknet_layer import run_head

ANCHORS = [0.6, 0.7, 1.9, 2.1, 3.3, 5.5]


def tree(classes):
    """Four roots, then runs of one to six siblings."""
    rng = np.random.default_rng(0)
    runs = [np.full(rng.integers(1, 7), parent) for parent in range(classes)]
    return np.concatenate([[-1] * 4, *runs])[:classes].astype(np.int32)


def case(name, classes, cells, parents=None, **extra):
    def make(rng, batch):
        head = rng.standard_normal((batch, 3, 5 + classes, *cells), np.float32)
        head[:, :, 5:] = 3 * head[:, :, 5:] + 100  # Overflows a softmax that is not stable.
        head[1:2, :, 4] = -100
        return [head.reshape(batch, -1, *cells), *([] if parents is None else [parents])]

    attributes = {"classes": classes, "width": 32 * cells[1], "height": 32 * cells[0]}
    return Case(
        name,
        attributes | {"anchors": ANCHORS} | extra,
        make,
        atol=1e-4,
        exact_on_nan=parents is None,
    )


class TestKernel(Checks):
    operator = "DetectdRegion"
    cases = (
        case("coco", 80, (7, 10)),
        case("voc", 20, (3, 2)),
        case("many-classes", 170, (1, 3)),
        case("one-class", 1, (2, 2)),
        case("tree", 50, (2, 3), tree(50)),
        case("tree-one-class-a-box", 600, (2, 1), tree(600), tree_threshold=0.5),
    )


def along_paths(given_parent, parents):
    whole = given_parent.astype(np.float64)
    for label, parent in enumerate(parents):
        if parent >= 0:
            whole[..., label] *= whole[..., parent]
    return whole


def test_agrees_with_opencv():
    coco = TestKernel.cases[0]
    (head,) = coco.make(np.random.default_rng(0), 1)
    section = f"[region]\nnum=3\nclasses=80\ncoords=4\nsoftmax=1\nanchors={str(ANCHORS)[1:-1]}"
    boxes, scores = region(head, **coco.attributes)
    expected_boxes, expected_scores = run_head(section, head, 32)
    kept = expected_scores > 0  # OpenCV's [region] zeroes what its own NMS suppresses.
    assert kept.mean() > 0.5
    np.testing.assert_allclose(boxes, expected_boxes, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(scores[kept], expected_scores[kept], rtol=1e-4)


def test_yolo9000s_tree_agrees_with_torch(shared):
    torch = pytest.importorskip("torch")
    parents = np.loadtxt(shared / "darknet-cfg/9k.tree", np.int32, usecols=1)
    example = case("", len(parents), (2, 2), parents)
    head, _ = example.make(np.random.default_rng(0), 1)
    raw = torch.from_numpy(head).reshape(3, -1, 4).transpose(1, 2).flatten(0, 1)
    siblings = raw[:, 5:].split([len(list(run)) for _, run in groupby(parents)], 1)
    whole = along_paths(torch.cat([run.softmax(1) for run in siblings], 1).numpy(), parents)
    objectness = raw[:, 4:5].sigmoid().numpy()
    scores = region(head, parents, **example.attributes)[1][0]
    np.testing.assert_allclose(scores, whole * objectness, rtol=1e-4, atol=1e-30)

    scores = region(head, parents, **example.attributes, tree_threshold=0.5)[1][0]
    assert ((scores > 0).sum(1) == 1).all()
    np.testing.assert_allclose(scores.max(1), objectness[:, 0], rtol=1e-6)
    for row, label in zip(whole, scores.argmax(1), strict=True):
        assert row[label] > 0.5 or row[label] == row.max()
        assert (row[parents == label] <= 0.5).all()


@pytest.mark.gpu
def test_a_tree_agrees_with_nvidia(engines):
    """Region_TRT stops at each class's probability given its parent."""
    example = case("", 50, (2, 3), tree(50))
    head, parents = example.make(np.random.default_rng(0), 3)
    sizes = [len(list(run)) for _, run in groupby(parents)]
    # Its tree is a C structure, which only its serialised form can carry from Python.
    present = (True, False, False, False, False, False, True, False)
    fields = (*head.shape[1:], 3, 50, 4, *present, 50, len(sizes), *sizes)
    network, tensorrt = engines.new_network(), engines.tensorrt
    creator = tensorrt.get_plugin_registry().get_plugin_creator("Region_TRT", "1")
    plugin = creator.deserialize_plugin("region", struct.pack(f"<6i8?{2 + len(sizes)}i", *fields))
    source = network.add_input("head", tensorrt.float32, head.shape)
    network.mark_output(network.add_plugin_v2([source], plugin).get_output(0))
    (theirs,) = engines.EngineWork(engines.Engine(network), [head]).run()
    theirs = theirs.reshape(3, 3, 55, -1).transpose(0, 1, 3, 2).reshape(3, -1, 55)

    work = engines.plugin_work(
        "DetectdRegion", example.attributes, [head, parents], ["float32"] * 2
    )
    expected = along_paths(theirs[..., 5:], parents) * theirs[..., 4:5]
    np.testing.assert_allclose(work.run()[1], expected, rtol=1e-4, atol=1e-7)
