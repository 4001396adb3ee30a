"""PyTorch's layers, built from a checkpoint's named tensors with no need for torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from detectd_models.errors import ModelError
from detectd_models.graph import Graph

Floats = NDArray[np.float32]


class Checkpoint:
    """Tensors by name. Asking for one that is missing or damaged is the file's fault."""

    def __init__(self, path: Path, tensors: Mapping[str, NDArray[Any]]) -> None:
        self.path, self.tensors = path, dict(tensors)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def __getitem__(self, name: str) -> Floats:
        if name not in self.tensors:
            raise ModelError(f"{self.path} is not a detector that detectd can build: no {name}")
        tensor = self.tensors[name].astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise ModelError(f"{self.path} has NaN or infinity in {name}; did training diverge?")
        return tensor

    def numbered(self, pattern: str) -> list[int]:
        """Return 0, 1, 2... for as long as `pattern` with that number is a tensor's name."""
        count = 0
        while pattern.format(count) in self:
            count += 1
        return list(range(count))


def read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise ModelError(f"{path} is truncated, or not a safetensors file: {error}") from None


class Modules:
    """Adds a checkpoint's modules to a graph. Each takes the module's name, then its input."""

    def __init__(self, graph: Graph, weights: Checkpoint, epsilon: float = 1e-5) -> None:
        self.graph, self.weights, self._epsilon = graph, weights, epsilon

    def conv(
        self, name: str, x: str, norm: str = "", stride: int = 1, dilation: int = 1, groups: int = 1
    ) -> str:
        """A convolution that pads by half its size, with the batch norm `norm` folded in."""
        weights = self.weights
        kernel = weights[f"{name}.weight"]
        bias = weights[f"{name}.bias"] if f"{name}.bias" in weights else np.zeros(len(kernel))
        if norm:
            gain = weights[f"{norm}.weight"] / np.sqrt(
                weights[f"{norm}.running_var"] + self._epsilon
            )
            kernel = kernel * gain[:, None, None, None]
            bias = (bias - weights[f"{norm}.running_mean"]) * gain + weights[f"{norm}.bias"]
        pads = [kernel.shape[2] // 2 * dilation] * 4
        layout = {"strides": [stride] * 2, "pads": pads, "dilations": [dilation] * 2}
        return self.graph.op("Conv", x, kernel, bias, group=groups, **layout)

    def linear(self, name: str, x: str, scale: float = 1) -> str:
        product = self.graph.op("MatMul", x, self.weights[f"{name}.weight"].T * scale)
        return self.graph.op("Add", product, self.weights[f"{name}.bias"] * scale)

    def layer_norm(self, name: str, x: str) -> str:
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.graph.op("LayerNormalization", x, gain, bias, axis=-1, epsilon=1e-5)

    def relu(self, x: str) -> str:
        return self.graph.op("Relu", x)

    def resnet(self, name: str, x: str, dilated: bool = False) -> list[str]:
        """Return a ResNet's four stages. If `dilated`, the last keeps the stride at 16."""
        x = self.relu(self.conv(f"{name}.conv1", x, f"{name}.bn1", stride=2))
        x = self.graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        stages = []
        for stage in range(1, 5):
            spread = dilated and stage == 4
            x = self._block(f"{name}.layer{stage}.0", x, 1 if stage == 1 or spread else 2, 1)
            for index in self.weights.numbered(f"{name}.layer{stage}.{{}}.conv1.weight")[1:]:
                x = self._block(f"{name}.layer{stage}.{index}", x, 1, 2 if spread else 1)
            stages.append(x)
        return stages

    def _block(self, name: str, x: str, stride: int, dilation: int) -> str:
        bottleneck = f"{name}.conv3.weight" in self.weights
        steps = (1, stride, 1) if bottleneck else (stride, 1)
        width, share = self.weights[f"{name}.conv2.weight"].shape[:2]
        y = x
        for index, step in enumerate(steps, 1):
            y = self.relu(y) if index > 1 else y
            groups = width // share if index == 2 else 1  # More than 1 in a ResNeXt.
            y = self.conv(f"{name}.conv{index}", y, f"{name}.bn{index}", step, dilation, groups)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(f"{name}.downsample.0", x, f"{name}.downsample.1", stride)
        return self.relu(self.graph.op("Add", y, x))
