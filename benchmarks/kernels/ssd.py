"""SSD300's detection output in FP32 beside NVIDIA's, with the thresholds of Caffe's models."""

import numpy as np

from benchmarks.kernels.comparison import Comparison
from benchmarks.kernels.nms import engine_of
from detectd_runtime.operators.arithmetic import softmax
from tests.migration.graphs import ssd_nms
from tests.operators.device import KernelWork
from tests.operators.engines import EngineWork
from tests.operators.regions import normal, priors

BOXES, TOP_K, KEEP, CONFIDENCE, IOU = 8732, 400, 200, 0.01, 0.45


def comparisons(library):
    offsets, anchors = normal(0, 32, BOXES, 4), priors(1, BOXES).repeat(32, 0)
    options = [np.float32([[CONFIDENCE, IOU]]), np.int32([[KEEP, 0, 1, 0]]), np.int32([[-1] * 3])]
    attributes = {"max_detections": KEEP, "class_top_k": TOP_K, "background": 0, "clip": 1}
    for classes in (21, 81):
        logits = normal(2, 32, BOXES, classes) * 1.5
        logits[..., 0] = 8.5
        scores = softmax(logits)
        flat = [
            offsets.reshape(32, -1, 1, 1),
            anchors.reshape(32, 2, -1, 1),
            scores.reshape(32, -1, 1, 1),
        ]
        theirs = ssd_nms().attributes | {"numClasses": classes, "topK": TOP_K, "keepTopK": KEEP}
        theirs |= {"confidenceThreshold": CONFIDENCE, "nmsThreshold": IOU}
        engine = engine_of("NMSDynamic_TRT", theirs, flat, ["float32"] * 2)
        candidates = (scores[0, :, 1:] > CONFIDENCE).sum()
        for batch in (1, 32):
            inputs = [offsets[:batch], scores[:batch], anchors[:batch], *options]
            yield Comparison(
                f"DetectionOutput {classes} classes, {candidates:,} over, batch {batch}",
                KernelWork(library, "DetectdDetectionOutput", attributes, inputs),
                {"NMSDynamic_TRT": EngineWork(engine, [array[:batch] for array in flat])},
                goal="3x",
            )
