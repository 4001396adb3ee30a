"""The operators that read their input once, on inputs several times the size of the cache."""

import numpy as np

from benchmarks.kernels.comparison import Comparison
from benchmarks.kernels.heads import noise
from tests.operators.device import KernelWork
from tests.operators.regions import placements, priors, regions


def each(batch, value, size=1):
    return np.full((batch, size), value, np.int32)


def settings(dtype):
    """Yield a name, attributes, inputs, and the shares of the first inputs that count as read."""
    maps = noise((96, 512, 38, 38), dtype)
    yield "LeakyRelu", {}, [maps], []
    yield "Normalize 38x38", {}, [maps, np.ones(512, np.float32)], []
    yield "Normalize 40x40", {}, [noise((96, 512, 40, 40), dtype), np.ones(512, np.float32)], []
    yield "Normalize whole maps", {"across_spatial": 1}, [maps, np.ones(1, np.float32)], []
    planes = np.indices((96, 16), np.int32).transpose(1, 2, 0) * np.int32([1, 32])
    yield "ScatterNd", {}, [maps, planes, maps[:, :16]], [1 - 16 / 512]
    yield "BoxDecode", {}, [noise((256, 49152, 4), dtype), priors(0, 49152)], []

    heads = [noise((64, 1000, 91), dtype), noise((64, 1000, 364), dtype)]
    proposals = [regions(0, 64, 1000, 1088, 800), each(64, 1000), placements(64, 1088, 800)]
    yield "RoiDecode", {}, heads + proposals, []

    logits = noise((320, 100, 2, 28, 28), dtype)
    yield "MaskSelect", {"first_class": 1}, [logits, each(320, 0, 100), each(320, 100)], [1 / 2]

    head, prototypes = noise((32, 116, 8400), dtype), noise((32, 32, 160, 160), dtype)
    kept = [regions(0, 32, 100, 640, 640), each(32, 5, 100), each(32, 10), each(32, 1, 4)]
    attributes = {"input_width": 640, "input_height": 640, "channels_first": 1}
    yield "PrototypeMasks 10 of 100", attributes, [head, prototypes, *kept], [0, 0]


def comparisons(library):
    for dtype in ("float32", "float16"):
        for name, attributes, inputs, shares in settings(dtype):
            work = KernelWork(library, f"Detectd{name.split()[0]}", attributes, inputs)
            moved = sum(item.size for item in work.inputs[len(shares) :] + work.outputs)
            moved += int(np.dot(shares, [array.nbytes for array in inputs[: len(shares)]]))
            yield Comparison(
                f"{name}, {dtype}, batch {len(inputs[0])}", work, moved=moved, goal="70%"
            )
