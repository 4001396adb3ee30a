"""ONNX models of plugin nodes and nothing else."""

from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from detectd_runtime.operators import DOMAIN, PREFIX


class Node(NamedTuple):
    """`outputs` are types. With `batched`, the inputs it marks have a dynamic first axis, and the
    others are constants."""

    op_type: str
    attributes: dict
    inputs: list
    outputs: list
    batched: list | None = None


def model_of(*nodes):
    """The model's inputs and outputs are the nodes', in order, less the constants."""
    made, inputs, outputs, constants = [], [], [], []
    for number, node in enumerate(nodes):
        reads = [f"in{number}_{index}" for index in range(len(node.inputs))]
        writes = [f"out{number}_{index}" for index in range(len(node.outputs))]
        for index, (name, array) in enumerate(zip(reads, node.inputs, strict=True)):
            if node.batched is None:
                inputs.append(_declare(name, array.dtype, array.shape))
            elif node.batched[index]:
                inputs.append(_declare(name, array.dtype, ("batch", *array.shape[1:])))
            else:
                constants.append(numpy_helper.from_array(array, name))
        outputs += [_declare(name, kind) for name, kind in zip(writes, node.outputs, strict=True)]
        domain = DOMAIN if node.op_type.startswith(PREFIX) else ""
        attributes = {"plugin_version": "1", "plugin_namespace": ""} | node.attributes
        made.append(helper.make_node(node.op_type, reads, writes, domain=domain, **attributes))
    graph = helper.make_graph(made, "plugins", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def node_of(example):
    inputs = example.inputs(1)
    outputs = [array.dtype for array in example.expected(inputs)]
    return Node(example.row["name"], example.case.attributes, inputs, outputs, example.batched())


def _declare(name, dtype, shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
