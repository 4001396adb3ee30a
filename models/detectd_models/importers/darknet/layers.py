"""Darknet's layers, as standard nodes that TensorRT fuses."""

import math
from collections.abc import Callable
from typing import NamedTuple

from detectd_models.graph import FLOAT, Graph
from detectd_models.importers.darknet.cfg import Section
from detectd_models.importers.darknet.weights import Weights

MAX_ELEMENTS = 1 << 28

_ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "linear": lambda graph, x: x,
    "leaky": lambda graph, x: graph.op("LeakyRelu", x, alpha=0.1),
    "relu": lambda graph, x: graph.op("Relu", x),
    "relu6": lambda graph, x: graph.op("Clip", x, 0.0, 6.0),
    "logistic": lambda graph, x: graph.op("Sigmoid", x),
    "tanh": lambda graph, x: graph.op("Tanh", x),
    "swish": lambda graph, x: graph.op("Mul", x, graph.op("Sigmoid", x)),
    "mish": lambda graph, x: graph.op("Mul", x, graph.op("Tanh", graph.op("Softplus", x))),
}


class Map(NamedTuple):
    """A layer's output."""

    name: str
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class Layers:
    """Adds a cfg's layers to a graph. Each `_add_*` method builds the section it is named for."""

    def __init__(self, graph: Graph, weights: Weights, image: Map) -> None:
        self.outputs: list[Map] = []
        self._graph, self._weights, self._image = graph, weights, image
        self._pooled: dict[tuple[str, int], str] = {}

    def add(self, section: Section) -> Map:
        build = getattr(self, f"_add_{section.kind}", None)
        if build is None:
            known = ", ".join(name[5:] for name in dir(self) if name.startswith("_add_"))
            raise section.error(f"is not a layer that detectd knows ({known})")
        section.refuse("antialiasing", "dontload", "dontloadscales")
        output: Map = build(section, self.outputs[-1] if self.outputs else self._image)
        if min(output[1:]) < 1 or math.prod(output[1:]) > MAX_ELEMENTS:
            raise section.error(f"would give {output} values; the limit is 1 to {MAX_ELEMENTS:,}")
        self.outputs.append(output)
        return output

    def _add_convolutional(self, section: Section, x: Map) -> Map:
        section.refuse("binary", "xnor", "flipped", "coordconv", "share_index")
        filters, groups = section.integer("filters", 1), section.integer("groups", 1)
        if filters % groups or x.channels % groups:
            raise section.error(f"cannot split {x.channels} and {filters} channels in {groups}")
        size = section.integer("size", 1, high=255)
        dilation = section.integer("dilation", 1, high=255) if size > 1 else 1
        padding = size // 2 if section.flag("pad") else section.integer("padding", 0, 0, 255)
        strides = _strides(section)
        kernel = self._weights.convolution(section, (filters, x.channels // groups, size, size))
        layout = {"strides": strides, "pads": [padding * dilation] * 4, "dilations": [dilation] * 2}
        name = self._graph.op("Conv", x.name, *kernel, group=groups, **layout)
        growth = (2 * padding - size + 1) * dilation - 1
        sides = [(side + growth) // step + 1 for side, step in zip(x[2:], strides, strict=True)]
        return Map(self._activate(section, name, "logistic"), filters, *sides)

    def _add_maxpool(self, section: Section, x: Map) -> Map:
        section.refuse("maxpool_depth")
        strides = _strides(section)
        size = section.integer("size", section.integer("stride", 1), high=255)
        padding = section.integer("padding", size - 1, 0, 2 * size - 2)
        axes = list(zip(x[2:], strides, strict=True))
        sides = [(side + padding - size) // step + 1 for side, step in axes]
        if strides == [1, 1] and size % 2 and padding == size - 1:
            return x._replace(name=self._spread(x.name, size))
        before = padding // 2
        # Only the padding that a window reaches: none at all keeps TensorRT's fast kernels.
        after = [max(0, padding - before - (side + padding - size) % step) for side, step in axes]
        layout = {"kernel_shape": [size] * 2, "strides": strides, "pads": [before] * 2 + after}
        return Map(self._graph.op("MaxPool", x.name, **layout), x.channels, *sides)

    def _spread(self, name: str, size: int) -> str:
        """Pool at stride 1. SPP's 9 and 13 come far cheaper as further 5s of its 5."""
        if (name, size) not in self._pooled:
            source, window = (self._spread(name, size - 4), 5) if size in (9, 13) else (name, size)
            layout = {"kernel_shape": [window] * 2, "pads": [window // 2] * 4}
            self._pooled[name, size] = self._graph.op("MaxPool", source, **layout)
        return self._pooled[name, size]

    def _add_avgpool(self, section: Section, x: Map) -> Map:
        return Map(self._graph.op("GlobalAveragePool", x.name), x.channels, 1, 1)

    def _add_upsample(self, section: Section, x: Map) -> Map:
        stride = section.integer("stride", 2, high=255)
        name = self._graph.enlarge(x.name, stride)
        if (scale := section.number("scale", 1)) != 1:
            name = self._graph.op("Mul", name, scale)
        return Map(name, x.channels, x.height * stride, x.width * stride)

    def _add_reorg(self, section: Section, x: Map) -> Map:
        section.refuse("reverse", "flatten", "extra")
        stride = section.integer("stride", 1, high=255)
        if x.channels % stride**2 or x.height % stride or x.width % stride:
            raise section.error(f"cannot divide {x} by a stride of {stride}")
        shape = (x.channels * stride**2, x.height // stride, x.width // stride)
        return Map(
            self._graph.custom("Reorg", [x.name], [(FLOAT, shape)], stride=stride)[0], *shape
        )

    def _add_route(self, section: Section, x: Map) -> Map:
        groups = section.integer("groups", 1)
        group = section.integer("group_id", 0, 0, groups - 1)
        maps = self._earlier(section, "layers")
        names = []
        for each in maps:
            _same_size(section, maps[0], each)
            share, rest = divmod(each.channels, groups)
            if rest:
                raise section.error(f"cannot split {each.channels} channels in {groups}", "groups")
            names.append(self._channels(each, group * share, (group + 1) * share))
        name = self._graph.op("Concat", *names, axis=1) if len(names) > 1 else names[0]
        return Map(name, sum(each.channels for each in maps) // groups, *maps[0][2:])

    def _add_shortcut(self, section: Section, x: Map) -> Map:
        section.refuse("weights_type", "alpha", "beta")
        for other in self._earlier(section, "from"):
            _same_size(section, x, other)
            # Where the two differ in depth, Darknet adds the channels that both have.
            both = min(x.channels, other.channels)
            name = self._graph.op("Add", self._channels(x, 0, both), self._channels(other, 0, both))
            if both < x.channels:
                name = self._graph.op("Concat", name, self._channels(x, both, x.channels), axis=1)
            x = x._replace(name=name)
        return x._replace(name=self._activate(section, x.name, "linear"))

    def _add_scale_channels(self, section: Section, x: Map) -> Map:
        other = self._earlier(section, "from")[0]
        if x[1:] not in (other[1:], (other.channels, 1, 1), (1, *other[2:])):
            raise section.error(f"cannot multiply {other} by {x}")
        product = self._graph.op("Mul", other.name, x.name)
        return other._replace(name=self._activate(section, product, "linear"))

    def _add_dropout(self, section: Section, x: Map) -> Map:
        return x

    _add_sam = _add_scale_channels
    _add_yolo = _add_region = _add_dropout  # `heads` decodes them all at once.

    def _activate(self, section: Section, name: str, default: str) -> str:
        kind = section.values.get("activation", default).lower()
        if kind not in _ACTIVATIONS:
            known = ", ".join(_ACTIVATIONS)
            raise section.error(f"activation {kind[:40]!r} is not one of {known}", "activation")
        return _ACTIVATIONS[kind](self._graph, name)

    def _earlier(self, section: Section, key: str) -> list[Map]:
        indices, count = section.integers(key), len(self.outputs)
        if len(indices) > 64 or not all(-count <= index < count for index in indices):
            raise section.error(f"{key} must name up to 64 of the {count} earlier layers", key)
        return [self.outputs[index] for index in indices]

    def _channels(self, x: Map, start: int, stop: int) -> str:
        return x.name if stop - start == x.channels else self._graph.slice(x.name, 1, start, stop)


def _strides(section: Section) -> list[int]:
    stride = section.integer("stride", 1, high=255)
    return [section.integer(key, stride, high=255) for key in ("stride_y", "stride_x")]


def _same_size(section: Section, first: Map, second: Map) -> None:
    if first[2:] != second[2:]:
        raise section.error(f"cannot join {first} and {second}; is the size a multiple of 32?")
