"""The stages of torchvision's R-CNNs. Depths and widths come from the tensors' shapes."""

from collections.abc import Sequence

import numpy as np

from detectd_models.checkpoint import Modules
from detectd_models.graph import FLOAT, INT32, Detections, Graph
from detectd_models.importers.rcnn.anchors import Anchors

PROPOSALS = 1000
STRIDES = (4, 8, 16, 32)
BOX_SIDE, MASK_SIDE = 7, 14


def shown(graph: Graph) -> str:
    """Return [batch, 1, height, width]: 1 on the image, and 0 on its padding.

    torchvision pads with zeros after it normalises, and no colour normalises to exactly that.
    """
    placement = graph.op("Reshape", graph.op("Cast", "placement", to=FLOAT), [0, 4, 1, 1])
    columns = np.arange(1.0, graph.manifest.width + 1).reshape(1, 1, 1, -1)
    rows = np.arange(1.0, graph.manifest.height + 1).reshape(1, 1, -1, 1)
    spans = []
    for axis, cells in enumerate((columns, rows)):
        start, length = (graph.slice(placement, 1, part, part + 1) for part in (axis, axis + 2))
        passed = graph.op("Sub", cells, start)
        left = graph.op("Sub", graph.op("Add", length, 1.0), passed)
        spans.append(graph.op("Clip", graph.op("Min", passed, left), 0.0, 1.0))
    return graph.op("Mul", *spans)


def pyramid(net: Modules, image: str) -> list[str]:
    """Return the FPN's maps at each of `STRIDES`."""
    maps: list[str] = []
    above = ""
    for level, stage in reversed(list(enumerate(net.resnet("backbone.body", image)))):
        inner = _normalised(net, f"backbone.fpn.inner_blocks.{level}", stage)
        above = net.graph.op("Add", inner, net.graph.enlarge(above, 2)) if above else inner
        maps.insert(0, _normalised(net, f"backbone.fpn.layer_blocks.{level}", above))
    return maps


def propose(net: Modules, maps: Sequence[str], anchors: Anchors) -> list[str]:
    """Return the regions, and their count."""
    graph, heads = net.graph, []
    for x in [*maps, graph.op("MaxPool", maps[-1], kernel_shape=[1, 1], strides=[2, 2])]:
        x = _tower(net, "rpn.head.conv", x)
        heads += [net.conv("rpn.head.cls_logits", x), net.conv("rpn.head.bbox_pred", x)]
    # torchvision steps by the input's side over the map's, rounded down: not always 64 at the top.
    sides = graph.manifest.width, graph.manifest.height
    strides = [float(side // -(-side // step)) for step in (*STRIDES, 64) for side in sides]
    return graph.custom(
        "Proposals",
        ["placement", *heads],
        [(FLOAT, [PROPOSALS, 4]), (INT32, [1]), (FLOAT, [PROPOSALS])],
        anchors=anchors.corners(),
        strides=strides,
        pre_nms_top_k=PROPOSALS,
        max_proposals=PROPOSALS,
        iou=0.7,
    )[:2]


def classify(net: Modules, maps: Sequence[str], regions: list[str], kept: list[int]) -> list[str]:
    """Return each region's box and score for the classes `kept`, where 0 is the background."""
    graph, head = net.graph, "roi_heads.box_head"
    x = _pool(net, maps, regions, PROPOSALS, BOX_SIDE)
    depth = len(net.weights.numbered(f"{head}.{{}}.0.weight"))
    # The v2 models have convolutions, a Flatten and one linear layer; the first have two of those.
    layers = [f"{head}.{depth + 1}"] if depth else [f"{head}.fc6", f"{head}.fc7"]
    inputs = net.weights[f"{layers[0]}.weight"].shape[1]
    x = graph.op("Reshape", _tower(net, head, x), [-1, inputs])
    for layer in layers:
        x = net.relu(net.linear(layer, x))
    classes = len(net.weights["roi_heads.box_predictor.cls_score.bias"])
    outputs = [
        graph.op(
            "Reshape", net.linear(f"roi_heads.box_predictor.{name}", x), [-1, PROPOSALS, width]
        )
        for name, width in (("cls_score", classes), ("bbox_pred", 4 * classes))
    ]
    decoded = graph.custom(
        "RoiDecode",
        [*outputs, *regions, "placement"],
        [(FLOAT, [PROPOSALS, classes - 1, 4]), (FLOAT, [PROPOSALS, classes - 1])],
    )
    if len(kept) == classes - 1:
        return decoded
    return [graph.op("Gather", each, [index - 1 for index in kept], axis=2) for each in decoded]


def segment(net: Modules, maps: Sequence[str], found: Detections, kept: list[int]) -> str:
    """Return each detection's mask, as probabilities over its box."""
    graph, weights, head = net.graph, net.weights, "roi_heads.mask_predictor"
    limit, side = graph.manifest.max_detections, 2 * MASK_SIDE
    x = _pool(net, maps, [found.boxes, found.counts], limit, MASK_SIDE)
    x = _tower(net, "roi_heads.mask_head", x)
    kernel, bias = weights[f"{head}.conv5_mask.weight"], weights[f"{head}.conv5_mask.bias"]
    x = net.relu(graph.op("ConvTranspose", x, kernel, bias, strides=[2, 2]))
    last = [
        weights[f"{head}.mask_fcn_logits.{part}"][np.array(kept)] for part in ("weight", "bias")
    ]
    logits = graph.op("Reshape", graph.op("Conv", x, *last), [-1, limit, len(kept), side, side])
    inputs = [logits, found.classes, found.counts]
    return graph.custom("MaskSelect", inputs, [(FLOAT, [limit, side, side])])[0]


def _pool(net: Modules, maps: Sequence[str], regions: list[str], slots: int, side: int) -> str:
    """Return every image's regions as one batch of small maps."""
    shape = [len(net.weights["backbone.fpn.layer_blocks.0.0.weight"]), side, side]
    (pooled,) = net.graph.custom(
        "RoiAlign",
        [*regions, *maps],
        [(FLOAT, [slots, *shape])],
        height=side,
        width=side,
        scales=[1 / stride for stride in STRIDES],
        sampling_ratio=2,
    )
    return net.graph.op("Reshape", pooled, [-1, *shape])


def _tower(net: Modules, name: str, x: str) -> str:
    for index in net.weights.numbered(f"{name}.{{}}.0.weight"):
        x = net.relu(_normalised(net, f"{name}.{index}", x))
    return x


def _normalised(net: Modules, name: str, x: str) -> str:
    """A convolution, and its batch norm if it has one."""
    return net.conv(f"{name}.0", x, f"{name}.1" if f"{name}.1.weight" in net.weights else "")
