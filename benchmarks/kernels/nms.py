"""NMS of 8,400 boxes and 80 classes in FP32, keeping 100. All three sides run in engines."""

from itertools import product

import cv2
import numpy as np
import onnxruntime

from benchmarks.kernels.comparison import Comparison
from detectd_runtime.operators.dense_decode import dense_decode
from tests.conftest import SHARED
from tests.operators.engines import Engine, EngineWork
from tests.operators.graphs import Node, model_of
from tests.operators.nvidia_nms import NAMES, nvidia_nms

IOU, KEEP = 0.65, 100
OUTPUTS = ["int32", "float32", "float32", "int32", "int32"]


def photos():
    """YOLOv8n's boxes and scores for 32 COCO images."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    model = str(SHARED / "models/yolov8n/yolov8n.onnx")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    heads = []
    for path in sorted((SHARED / "coco/images").iterdir())[:32]:
        pixels = cv2.dnn.blobFromImage(cv2.imread(str(path)), 1 / 255, (640, 640), swapRB=True)
        heads += session.run(None, {"images": pixels})
    return dense_decode(np.concatenate(heads), classes=80, channels_first=1)


def crowd():
    """Every box is on one of 60 people, so the list never fills and no candidate can be skipped."""
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, 540, (32, 60, 2))
    people = np.concatenate([corner, corner + np.array([40, 100])], -1)
    boxes = people.repeat(140, axis=1) + rng.normal(0, 1.5, (32, 8400, 4))
    scores = rng.random((32, 8400, 80), np.float32) * np.float32(0.0005)
    scores[..., 0] = rng.random((32, 8400)) ** 4
    return boxes.astype(np.float32), scores


def scattered():
    """Random boxes, with about 29,000 candidates over 0.001."""
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, 540, (32, 8400, 2))
    boxes = np.concatenate([corner, corner + rng.uniform(10, 100, corner.shape)], -1)
    return boxes.astype(np.float32), np.exp(-160 * rng.random((32, 8400, 80), np.float32))


def options(batch, confidence):
    rows = np.float32([confidence, IOU]), np.int32([KEEP, 0, 1, 0]), np.int32([-1] * 3)
    return [np.tile(row, (batch, 1)) for row in rows]


def engine_of(op_type, attributes, inputs, outputs):
    return Engine(model_of(Node(op_type, attributes, inputs, outputs, [True] * len(inputs))))


def comparisons(library):
    scenes = {"YOLOv8n": photos(), "crowd": crowd(), "scattered": scattered()}
    sample = [*scenes["crowd"], *options(32, 0)]
    ours = engine_of("DetectdBatchedNms", {"max_detections": KEEP}, sample, OUTPUTS)
    for confidence in (0.25, 0.001):
        engines = {
            name: engine_of(*nvidia_nms(name, *sample[:2], confidence, IOU, KEEP)) for name in NAMES
        }
        for (scene, arrays), batch in product(scenes.items(), (1, 32)):
            boxes, scores = (array[:batch] for array in arrays)
            peers = {
                name: EngineWork(engine, nvidia_nms(name, boxes, scores, confidence, IOU, KEEP)[2])
                for name, engine in engines.items()
            }
            work = EngineWork(ours, [boxes, scores, *options(batch, confidence)])
            candidates = (scores > confidence).sum() // batch
            name = f"NMS {scene}, {candidates:,} over {confidence}, batch {batch}"
            yield Comparison(name, work, peers, scores.nbytes, "3x")
    for batch in (1, 32):
        boxes, scores = (array[:batch] for array in scenes["YOLOv8n"])
        work = EngineWork(ours, [boxes, scores, *options(batch, 1)])
        yield Comparison(f"NMS with no candidates, batch {batch}", work, moved=scores.nbytes)
