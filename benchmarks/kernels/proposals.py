"""Region proposals in FP32 beside NVIDIA's: 300 of the best 6,000 anchors of a 38 x 63 map."""

import numpy as np

from benchmarks.kernels.comparison import Comparison
from benchmarks.kernels.nms import engine_of
from tests.migration.graphs import proposal
from tests.operators.device import KernelWork
from tests.operators.engines import EngineWork, plugin_work
from tests.operators.py_faster_rcnn import nvidia_and_ours
from tests.operators.regions import distinct, normal, placements, regions

ROWS, COLUMNS, STRIDE, TOP_K, KEEP = 38, 63, 16, 6000, 300
WIDTH, HEIGHT = COLUMNS * STRIDE, ROWS * STRIDE
SIZES, RATIOS = [64.0, 128.0, 256.0], [1.0, 0.5, 2.0]
SHAPES = np.array([(size * ratio**0.5, size / ratio**0.5) for size in SIZES for ratio in RATIOS])


def scattered():
    """Random scores: few boxes are suppressed, so the list fills early."""
    return [distinct(0, 8, 9, ROWS, COLUMNS), normal(1, 8, 36, ROWS, COLUMNS) / 4]


def objects():
    """As a trained network's: anchors near one of 12 objects score best, and move towards it."""
    anchor, row, column = np.indices((9, ROWS, COLUMNS)).reshape(3, -1)
    centres, sizes = (np.column_stack([column, row]) + 0.5) * STRIDE, SHAPES[anchor]
    low, high = np.split(regions(0, 8, 12, WIDTH, HEIGHT)[:, :, None], 2, axis=3)
    moves = np.concatenate([((low + high) / 2 - centres) / sizes, np.log((high - low) / sizes)], 3)
    distances = np.linalg.norm(moves, axis=3)
    nearest = np.take_along_axis(moves, distances.argmin(1)[:, None, :, None], 1)[:, 0]
    deltas = 0.7 * nearest + normal(1, *nearest.shape) / 20
    deltas = deltas.reshape(8, 9, -1, 4).swapaxes(2, 3).reshape(8, 36, ROWS, COLUMNS)
    scores = np.exp(-distances.min(1)).reshape(8, 9, ROWS, COLUMNS)
    return [scores.astype(np.float32), deltas.astype(np.float32)]


def one_level(library):
    theirs = proposal(
        input_width=WIDTH,
        input_height=HEIGHT,
        roi_min_size=1.0,
        nms_iou_threshold=0.7,
        pre_nms_top_n=TOP_K,
        post_nms_top_n=KEEP,
        anchor_sizes=SIZES,
        anchor_ratios=RATIOS,
    ).attributes
    ours = {"anchors": (np.hstack([-SHAPES, SHAPES]).ravel() + STRIDE) / 2, "strides": [STRIDE] * 2}
    ours |= {"pre_nms_top_k": TOP_K, "max_proposals": KEEP, "min_size": 2, "caffe": 1}
    engine = engine_of("ProposalDynamic", theirs, scattered(), ["float32"])
    for scene in (scattered, objects):
        arrays = scene()
        for batch in (1, 8):
            heads = [array[:batch] for array in arrays]
            inputs = [placements(1, WIDTH, HEIGHT), *heads]
            yield Comparison(
                f"Proposals {scene.__name__}, batch {batch}",
                KernelWork(library, "DetectdProposals", ours, inputs),
                {"ProposalDynamic": EngineWork(engine, heads)},
                goal="3x",
            )


def pyramid(library):
    """torchvision's defaults on an input of 800 x 1088. NVIDIA has no plugin that does this."""
    strides, inputs = np.array([4, 8, 16, 32, 64]), [placements(1, 1088, 800)]
    for stride in strides:
        shape = (800 // stride, 1088 // stride)
        inputs += [normal(0, 1, 3, *shape), normal(1, 1, 12, *shape) / 4]
    reach = 4 * strides[:, None, None] * np.sqrt([[2, 0.5], [1, 1], [0.5, 2]])
    attributes = {"anchors": np.dstack([-reach, reach]).ravel(), "strides": strides.repeat(2)}
    attributes |= {"pre_nms_top_k": 1000, "max_proposals": 1000}
    work = KernelWork(library, "DetectdProposals", attributes, inputs)
    return Comparison("Proposals, 1,000 from five levels, batch 1", work)


def comparisons(library):
    yield from one_level(library)
    yield pyramid(library)
    theirs, ours = nvidia_and_ours(1, 512, ROWS, COLUMNS, TOP_K, KEEP)
    yield Comparison(
        "PooledProposals, 512 channels, batch 1",
        KernelWork(library, *ours[:3]),
        {"RPROI_TRT": plugin_work(*theirs)},
        goal="3x",
    )
