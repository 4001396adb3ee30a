"""Rewrites the nodes of NVIDIA's TensorRT plugins in an ONNX graph to detectd's operators."""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx
from onnx import helper
from pydantic import ValidationError

from detectd_models.errors import ModelError
from detectd_models.migration.caffe_nms import BatchedNms, BatchedNmsDynamic, Nms, NmsDynamic
from detectd_models.migration.efficient_nms import EfficientNms
from detectd_models.migration.normalize import Normalize
from detectd_models.migration.proposal import Proposal
from detectd_models.migration.splice import Plugin, Splice
from detectd_runtime.operators import DOMAIN

PLUGINS: dict[str, type[Plugin]] = {
    "BatchedNMS_TRT": BatchedNms,
    "BatchedNMSDynamic_TRT": BatchedNmsDynamic,
    "EfficientNMS_TRT": EfficientNms,
    "NMS_TRT": Nms,
    "NMSDynamic_TRT": NmsDynamic,
    "Normalize_TRT": Normalize,
    "Proposal": Proposal,
    "ProposalDynamic": Proposal,
}
LEAST_OPSET = 11


def rewrite(model: onnx.ModelProto) -> Counter[str]:
    """Replace the plugins' nodes in place, and return how many there were of each."""
    graph = model.graph
    _check(model)
    replaced = Counter(node.op_type for node in graph.node if node.op_type in PLUGINS)
    # Exporters often leave a plugin's domain undeclared, which type inference does not accept.
    declared = {item.domain for item in model.opset_import}
    for domain in sorted(({node.domain for node in graph.node} | {DOMAIN}) - declared - {""}):
        model.opset_import.append(helper.make_opsetid(domain, 1))
    model.ir_version = max(model.ir_version, 4)  # Before it, every weight had to be an input.
    for _ in range(replaced.total()):
        place, node = next(item for item in enumerate(graph.node) if item[1].op_type in PLUGINS)
        splice = Splice(model, node)
        try:
            plugin = PLUGINS[node.op_type].read(node)
            plugin.replace(splice, *node.input)
        except ValueError as error:
            raise ModelError(f"{_title(node)} cannot be migrated: {_reason(error)}") from error
        del graph.node[place]
        for replacement in reversed(splice.nodes):
            graph.node.insert(place, replacement)
    return replaced


def foreign(model: onnx.ModelProto) -> list[str]:
    """Return the graph's operators that are neither ONNX's nor ours."""
    names = {node.op_type for node in model.graph.node if node.domain != DOMAIN}
    names -= {function.name for function in model.functions}
    return sorted(name for name in names if not onnx.defs.has(name))


def _check(model: onnx.ModelProto) -> None:
    inner = [node for function in model.functions for node in function.node]
    for node in (*inner, *_nested([*model.graph.node, *inner])):
        if node.op_type in PLUGINS:
            raise ModelError(f"{_title(node)} cannot be migrated inside a subgraph or a function")
    if not any(node.op_type in PLUGINS for node in model.graph.node):
        raise ModelError(f"the graph has no node to migrate: none of {', '.join(PLUGINS)}")
    for item in model.opset_import:
        if item.domain in ("", "ai.onnx") and item.version < LEAST_OPSET:
            raise ModelError(
                f"the graph has opset {item.version}; export it with {LEAST_OPSET} or later"
            )


def _nested(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for graph in (item.g for node in nodes for item in node.attribute if item.HasField("g")):
        yield from graph.node
        yield from _nested(graph.node)


def _title(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name!r}" if node.name else f"the {node.op_type} node"


def _reason(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = {"missing": "it is required", "extra_forbidden": "the plugin has no such attribute"}
    return "; ".join(
        f"{item['loc'][0]}: {problems.get(item['type'], item['msg'].lower())}"
        for item in error.errors()
    )
