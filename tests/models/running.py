"""Runs an imported graph in this process, the way the CPU runner does."""

import cv2
import numpy as np
import onnx

from detectd_runtime import geometry
from detectd_runtime.interpreter import Interpreter


def photos(shared, count):
    return [read(path) for path in sorted((shared / "coco/images").iterdir())[:count]]


def read(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def feeds(manifest, images, confidence=0.25, iou=0.45, multi_label=True, limit=100):
    places = [geometry.place(manifest, image.shape[1], image.shape[0]) for image in images]
    pixels = np.full((len(images), manifest.height, manifest.width, 3), manifest.padding, np.uint8)
    for out, image, (x, y, width, height) in zip(pixels, images, places, strict=True):
        out[y : y + height, x : x + width] = cv2.resize(image, (width, height))
    return {
        "pixels": pixels,
        "thresholds": np.float32([[confidence, iou]] * len(images)),
        "settings": np.int32([[limit, 0, multi_label, 1]] * len(images)),
        "class_filter": np.full((len(images), manifest.filter_words), -1, np.int32),
        "placement": np.int32(places),
    }


def tensors(model, names, inputs):
    """Return the graph's inner tensors of these names."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    opened.graph.ClearField("output")
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    results = Interpreter(opened, threads=1).run(inputs)
    return [results[name] for name in names]


def node(model, *op_types):
    return next(each for each in model.graph.node if each.op_type in op_types)
