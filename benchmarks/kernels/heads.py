"""The one-stage heads, Reorg and top-K, against the time that their bytes take to copy."""

from itertools import product
from math import prod
from types import SimpleNamespace

import numpy as np

from benchmarks.kernels.comparison import Comparison
from benchmarks.kernels.nms import options
from tests.operators.device import KernelWork

ANCHORS = [116, 90, 156, 198, 373, 326, 30, 61, 62, 45, 59, 119, 10, 13, 16, 30, 33, 23]
SPP = {"classes": 80, "width": 608, "height": 608, "anchors": ANCHORS}
YOLO9000 = {"classes": 9418, "width": 544, "height": 544, "anchors": ANCHORS[:6]}

# Each is a name, an operator, its attributes, and the shape of its one input.
STREAMING = (
    ("YOLOv8", "DenseDecode", {"classes": 80, "channels_first": 1}, (32, 84, 8400)),
    ("YOLOv5", "DenseDecode", {"classes": 80, "objectness": 1}, (32, 25200, 85)),
    ("YOLOv2", "Region", SPP | {"anchors": ANCHORS[:10]}, (256, 425, 19, 19)),
    ("YOLOv2", "Reorg", {}, (512, 64, 38, 38)),
)


def noise(shape, dtype):
    """One image of normal noise, repeated: drawing it all would take longer than the benchmark."""
    image = np.random.default_rng(0).standard_normal(shape[1:], np.float32).astype(dtype)
    return image[None].repeat(shape[0], 0)


def line(name, work, goal=""):
    return Comparison(name, work, {}, sum(item.size for item in work.inputs + work.outputs), goal)


def spp(library, dtype):
    """About 30 candidates an image over 0.25, and 20,000 over 0.001."""
    heads = []
    for side in (19, 38, 76):
        head = noise((1, 3, 85, side, side), np.float32)
        head[:, :, 2:4] *= 0.3
        head[:, :, 4] = 3.3 * head[:, :, 4] - 11
        head[:, :, 5:] = 2 * head[:, :, 5:] - 4.5
        heads.append(head.reshape(1, 255, side, side).astype(dtype).repeat(32, 0))
    decode = KernelWork(library, "DetectdYoloDecode", SPP, heads)
    yield line(f"YoloDecode YOLOv3-SPP, {dtype}, batch 32", decode, "70%")
    decoded = decode.run()
    for confidence in (0.25, 0.001):
        inputs = [*decoded, *options(32, confidence)]
        nms = KernelWork(library, "DetectdBatchedNms", {"max_detections": 300}, inputs)
        nms.inputs[:2] = decode.outputs
        both = SimpleNamespace(enqueue=lambda nms=nms: (decode.enqueue(), nms.enqueue()))
        yield Comparison(f"  and NMS over {confidence}", both, goal="3% of the engine's time")


def comparisons(library):
    for dtype in ("float32", "float16"):
        yield from spp(library, dtype)
    for (model, name, attributes, shape), dtype in product(STREAMING, ("float32", "float16")):
        work = KernelWork(library, f"Detectd{name}", attributes, [noise(shape, dtype)])
        yield line(f"{name} {model}, {dtype}, batch {shape[0]}", work, "70%")

    parents = np.arange(9418, dtype=np.int32) // 5 - 1
    inputs = [noise((8, 3 * 9423, 17, 17), "float16"), parents]
    yield line(
        "Region YOLO9000, float16, batch 8", KernelWork(library, "DetectdRegion", YOLO9000, inputs)
    )
    shape = (32, 8400, 80)
    inputs = [noise(shape, "float32"), np.full((32, 2), 2, np.float32)]
    work = KernelWork(library, "DetectdTopK", {"k": 300}, inputs)
    yield line(f"TopK 300 of {prod(shape[1:]):,}, float32, batch 32", work)
