"""ROI align and ROI pool beside torchvision's, and crop-and-resize beside NVIDIA's."""

from itertools import product

import numpy as np

from benchmarks.kernels.comparison import Comparison, Torchvision
from benchmarks.kernels.heads import noise
from tests.operators.device import KernelWork
from tests.operators.engines import plugin_work
from tests.operators.regions import regions

WIDTH, HEIGHT = 1088, 800

# Each is an operator, the batch, an image's regions, the channels, the stride, the side of the
# result and the sampling ratio.
SETTINGS = (
    ("roi_align", 1, 1000, 256, 16, 7, 2),
    ("roi_align", 1, 1000, 256, 4, 7, 2),
    ("roi_align", 8, 1000, 256, 8, 7, 2),
    ("roi_align", 1, 100, 256, 8, 14, 2),
    ("roi_align", 1, 300, 1024, 16, 14, 0),
    ("roi_pool", 1, 300, 512, 16, 7, None),
    ("roi_pool", 8, 300, 512, 16, 7, None),
)


def beside_torchvision(library, dtype, function, batch, slots, channels, stride, side, ratio):
    rois = regions(0, batch, slots, WIDTH, HEIGHT)
    features = noise((batch, channels, HEIGHT // stride, WIDTH // stride), dtype)
    listed = np.column_stack([np.arange(batch).repeat(slots), rois.reshape(-1, 4)]).astype(dtype)
    ours, theirs = (
        {"height": side, "width": side},
        {"output_size": side, "spatial_scale": 1 / stride},
    )
    if function == "roi_align":
        name = "RoiAlign"
        ours |= {"scales": [1 / stride], "sampling_ratio": ratio}
        theirs["sampling_ratio"] = ratio
    else:
        name = "RoiPool"
        ours["scale"] = 1 / stride
    inputs = [rois, np.full((batch, 1), slots, np.int32), features]
    return Comparison(
        f"{name} {batch}x{slots}x{channels}x{side}x{side}, stride {stride}, {dtype}",
        KernelWork(library, f"Detectd{name}", ours, inputs),
        {"torchvision": Torchvision(function, [features, listed], theirs)},
        goal="1.5x",
    )


def comparisons(library):
    for setting, dtype in product(SETTINGS, ("float32", "float16")):
        yield beside_torchvision(library, dtype, *setting)

    strides = np.array([4, 8, 16, 32])
    for (slots, side), dtype in product([(1000, 7), (100, 14)], ("float32", "float16")):
        levels = [noise((1, 256, HEIGHT // stride, WIDTH // stride), dtype) for stride in strides]
        inputs = [regions(0, 1, slots, WIDTH, HEIGHT), np.int32([[slots]]), *levels]
        attributes = {"height": side, "width": side, "scales": 1 / strides, "sampling_ratio": 2}
        work = KernelWork(library, "DetectdRoiAlign", attributes, inputs)
        yield Comparison(f"RoiAlign 1x{slots}x256x{side}x{side}, four levels, {dtype}", work)

    rois, features = regions(0, 1, 300, 999, 999) / 999, noise((1, 1024, 38, 63), "float32")
    inputs, sides = [rois, np.int32([[300]]), features], {"crop_height": 14, "crop_width": 14}
    peer = plugin_work("CropAndResizeDynamic", sides, [features, rois[..., None]], ["float32"])
    yield Comparison(
        "CropAndResize 1x300x1024x14x14, float32",
        KernelWork(library, "DetectdCropAndResize", {"height": 14, "width": 14}, inputs),
        {"CropAndResizeDynamic": peer},
    )
