import numpy as np
import onnxruntime
import pytest
from onnx import ValueInfoProto, helper

from detectd_runtime.operators.scatter_nd import scatter_nd
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import normal


def inputs(shape, depth):
    """Six updates to different slices, a third of them counted from the end."""
    targets = np.random.default_rng(0).permutation(np.prod(shape[:depth]))[:6]
    indices = np.stack(np.unravel_index(targets, shape[:depth]), -1)
    indices[::3] -= shape[:depth]
    return [
        normal(1, *shape),
        indices.reshape(2, 3, depth).astype(np.int32),
        normal(2, 2, 3, *shape[depth:]),
    ]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_agrees_with_onnx_runtime(depth):
    data, indices, updates = inputs((7, 5, 8), depth)
    feeds = {"data": data, "indices": indices.astype(np.int64), "updates": updates}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in feeds.items()
    ]
    node = helper.make_node("ScatterND", list(feeds), ["out"])
    graph = helper.make_graph([node], "scatter", declared, [ValueInfoProto(name="out")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_array_equal(scatter_nd(data, indices, updates)[0], expected)


def test_the_last_update_wins_and_one_out_of_range_is_skipped():
    indices = np.int32([[1], [3], [-2], [-4], [0]])
    (found,) = scatter_nd(np.float32([0, 0, 9]), indices, np.float32([1, 2, 3, 4, 5]))
    assert found.tolist() == [5, 3, 9]


def crowded(*shape):
    """Updates to each image's own slices of two axes, many repeated and some out of range."""

    def make(random, batch):
        images = np.broadcast_to(np.arange(-batch, 0)[:, None], (batch, 60))
        indices = np.dstack([images, random.integers(-22, 22, (batch, 60))])
        return [normal(1, batch, 20, *shape), indices, normal(2, batch, 60, *shape)]

    return make


class TestKernel(Checks):
    operator = "DetectdScatterNd"
    cases = (Case("slices", {}, crowded(3, 8)), Case("elements", {}, crowded()))
