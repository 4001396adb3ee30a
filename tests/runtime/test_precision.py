import numpy as np
import onnx
import onnx.parser
import pytest

from detectd_runtime import host_tensors
from detectd_runtime.batch import Batch
from detectd_runtime.interpreter import Interpreter
from detectd_runtime.precision import float_tensors, to_fp16, trunk
from detectd_runtime.probe import probe
from tests.runtime.toy import toy


@pytest.mark.parametrize("masks", [False, True])
def test_the_trunk_is_halved_and_boxes_are_not(masks):
    model, manifest = toy(masks=masks)
    halved = to_fp16(model)
    onnx.checker.check_model(halved, full_check=True)
    graph = onnx.shape_inference.infer_shapes(halved).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    kinds = {(node.op_type, types.get(node.output[0])) for node in graph.node}
    assert {op for op, kind in kinds if kind == onnx.TensorProto.FLOAT16} >= {"Conv", "Relu"}
    assert {kind for op, kind in kinds if op in ("Sigmoid", "Add")} == {onnx.TensorProto.FLOAT}
    assert ("Conv", onnx.TensorProto.FLOAT) not in kinds

    image = Batch.gather(manifest, probe(manifest))
    feeds = host_tensors.feeds(manifest, image.buffers[0], image.rows)
    exact, rounded = (Interpreter(each).run(feeds) for each in (model, halved))
    assert exact["count"] == rounded["count"] == 20
    np.testing.assert_allclose(rounded["scores"], exact["scores"], atol=2e-3)


def test_attention_and_normalisation_stay_fp32():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        block (float[N, 2, 2] x) => (float[N, 2, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] gain = {1, 1}> {
            query = MatMul(x, w)
            logits = MatMul(query, x)
            shares = Softmax(logits)
            normal = LayerNormalization(shares, gain)
            active = Relu(normal)
            y = MatMul(active, w)
        }
    """)
    assert trunk(model.graph, float_tensors(model)) == {"query", "active", "y"}
    onnx.checker.check_model(to_fp16(model), full_check=True)
