"""DETR, from a transformers checkpoint's safetensors."""

import math
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from detectd_models import hub, labels
from detectd_models.checkpoint import Checkpoint, Floats, Modules, read_safetensors
from detectd_models.errors import ModelError
from detectd_models.graph import FLOAT, Graph
from detectd_models.importers import Imported, Importer, ImportOptions
from detectd_models.normalisation import Normalisation, Triple
from detectd_models.text import read_record
from detectd_runtime.manifest import Defaults, Side
from detectd_runtime.operators.dense_decode import SOFTMAX

CLASSIFIER = "class_labels_classifier"

# Versions of transformers, and its two kinds of ResNet, name the same tensors differently.
_RENAMES: list[tuple[str, Any]] = [
    (r"^model\.(backbone(\.conv_encoder)?\.model)", "backbone"),
    (r"^model\.", ""),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc", ".fc"),
    (r"embedder\.embedder", "layer.0"),
    (r"encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


class Config(BaseModel):
    id2label: dict[int, str] = {}
    encoder_attention_heads: PositiveInt = 8
    decoder_attention_heads: PositiveInt = 8
    dilation: bool | None = False
    activation_function: Literal["relu"] = "relu"
    position_embedding_type: Literal["sine"] = "sine"


class Size(BaseModel):
    shortest_edge: Side | None = None
    width: Side | None = None
    height: Side | None = None


class Preprocessor(BaseModel):
    image_mean: Triple = (0.485, 0.456, 0.406)
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    size: Side | Size = 800


def load(path: Path, options: ImportOptions) -> Imported:
    if options.resize not in (None, "stretch"):
        raise ModelError("DETR misplaces its boxes on a padded image, so --resize must be stretch")
    config = read_record(path, Config)
    steps = path.with_name(hub.PREPROCESSOR)
    preprocessor = read_record(steps, Preprocessor) if steps.is_file() else Preprocessor()
    weights = _read_weights(path.with_name(hub.WEIGHTS))
    names = _keep_classes(weights, config)
    size = preprocessor.size
    size = Size(shortest_edge=size) if isinstance(size, int) else size
    manifest = options.manifest(
        family="detr",
        labels=labels.choose(options.labels, len(names), names),
        width=size.width or size.shortest_edge or 800,
        height=size.height or size.shortest_edge or 800,
        resize="stretch",
        defaults=Defaults(confidence=0.5, iou=1),
        max_batch=8,
    )
    graph = Graph(manifest)
    net = Modules(graph, weights)
    mean, std = np.array([preprocessor.image_mean, preprocessor.image_std]) * 255
    image = graph.pixels(options.normalisation(Normalisation("rgb", tuple(mean), tuple(std))))
    features = net.resnet("backbone", image, bool(config.dilation))[-1]
    stride = 16 if config.dilation else 32
    grid = math.ceil(manifest.height / stride), math.ceil(manifest.width / stride)
    hidden = _transformer(net, config, net.conv("input_projection", features), *grid)

    box = net.relu(net.linear("bbox_predictor.layers.0", hidden))
    box = net.linear(
        "bbox_predictor.layers.2", net.relu(net.linear("bbox_predictor.layers.1", box))
    )
    queries = len(weights["query_position_embeddings.weight"])
    decoded = graph.custom(
        "DenseDecode",
        [graph.op("Sigmoid", box), net.linear(CLASSIFIER, hidden)],
        [(FLOAT, [queries, 4]), (FLOAT, [queries, len(names)])],
        classes=len(names),
        activation=SOFTMAX,
        normalized=1,
        width=manifest.width,
        height=manifest.height,
    )
    graph.nms(*decoded)
    return Imported(graph.finish(), manifest)


def _read_weights(path: Path) -> Checkpoint:
    tensors = {}
    for name, tensor in read_safetensors(path).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    return Checkpoint(path, tensors)


def _keep_classes(weights: Checkpoint, config: Config) -> list[str]:
    """Move the real classes to the classifier's front. The rest still share in the softmax."""
    outputs = range(len(weights[f"{CLASSIFIER}.bias"]))
    if config.id2label and sorted(config.id2label) != list(outputs[:-1]):
        raise ModelError(
            f"{weights.path} has {len(outputs) - 1} classes, but the id2label of its {hub.CONFIG}"
            f" has {len(config.id2label)} labels, or does not number them from 0"
        )
    names = [config.id2label.get(index, f"class{index}") for index in outputs[:-1]]
    kept = labels.reported(names)
    order = kept + sorted(set(outputs) - set(kept))
    for name in (f"{CLASSIFIER}.weight", f"{CLASSIFIER}.bias"):
        weights.tensors[name] = weights[name][order]
    return [names[index] for index in kept]


def _transformer(net: Modules, config: Config, features: str, rows: int, columns: int) -> str:
    """Every shape but the batch is a constant, which is what lets TensorRT fuse the attention."""
    graph = net.graph
    queries = net.weights["query_position_embeddings.weight"]
    cells, depth = rows * columns, queries.shape[1]

    def attend(name: str, heads: int, x: str, query: str, key: str, value: str) -> str:
        def project(part: str, tensor: str, order: list[int], scale: float = 1) -> str:
            projected = net.linear(f"{name}.{part}_proj", tensor, scale)
            split = graph.op("Reshape", projected, [0, 0, heads, depth // heads])
            return graph.op("Transpose", split, perm=order)

        # Scaling the query, not the product, keeps that product within FP16's range.
        query = project("q", query, [0, 2, 1, 3], (depth // heads) ** -0.5)
        shares = graph.op("Softmax", graph.op("MatMul", query, project("k", key, [0, 2, 3, 1])))
        mixed = graph.op("MatMul", shares, project("v", value, [0, 2, 1, 3]))
        joined = graph.op("Reshape", graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, depth])
        update = net.linear(f"{name}.out_proj", joined)
        return net.layer_norm(f"{name}_layer_norm", graph.op("Add", x, update))

    def feed_forward(name: str, x: str) -> str:
        update = net.linear(f"{name}.fc2", net.relu(net.linear(f"{name}.fc1", x)))
        return net.layer_norm(f"{name}.final_layer_norm", graph.op("Add", x, update))

    places, slots = graph.constant(_positions(rows, columns, depth)), graph.constant(queries[None])
    memory = graph.op("Transpose", graph.op("Reshape", features, [0, depth, cells]), perm=[0, 2, 1])
    keys = graph.op("Add", memory, places)
    for index in net.weights.numbered("encoder.layers.{}.fc1.weight"):
        name, heads = f"encoder.layers.{index}", config.encoder_attention_heads
        memory = feed_forward(name, attend(f"{name}.self_attn", heads, memory, keys, keys, memory))
        keys = graph.op("Add", memory, places)

    # The decoder starts from zeros. A product gives them the batch's size with no shape arithmetic.
    x = graph.op("Mul", graph.slice(memory, 1, 0, 1), np.zeros_like(queries[None]))
    for index in net.weights.numbered("decoder.layers.{}.fc1.weight"):
        name, heads = f"decoder.layers.{index}", config.decoder_attention_heads
        placed = graph.op("Add", x, slots)
        x = attend(f"{name}.self_attn", heads, x, placed, placed, x)
        x = attend(f"{name}.encoder_attn", heads, x, graph.op("Add", x, slots), keys, memory)
        x = feed_forward(name, x)
    return net.layer_norm("decoder.layernorm", x)


def _positions(rows: int, columns: int, depth: int) -> Floats:
    """Return [1, cells, depth]: sines and cosines in turn, of each cell's row and then column."""
    fractions = (np.indices((rows, columns)).reshape(2, -1).T + 1) / (rows, columns)
    angles = 2 * np.pi * fractions[..., None] / 10000 ** (np.arange(depth // 4) * 4 / depth)
    waves: Floats = np.stack([np.sin(angles), np.cos(angles)], -1).astype(np.float32)
    return waves.reshape(1, -1, depth)


IMPORTER = Importer(
    "a DETR checkpoint",
    lambda path: path.with_name(hub.CONFIG) if hub.model_type(path) == "detr" else None,
    load,
    lambda path: [path.with_name(hub.WEIGHTS), path.with_name(hub.PREPROCESSOR)],
    frozenset({"size", "mean", "std"}),
)
