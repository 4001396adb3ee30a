"""The table's own checks, which need the library but no GPU."""

import re

import numpy as np
import pytest

from detectd_runtime.kernels import Kernel, KernelError, Layout
from tests.operators import reference
from tests.operators.graphs import Node, model_of


def floats(*shape):
    return Layout(shape, np.dtype("float32"))


def ints(*shape):
    return Layout(shape, np.dtype("int32"))


NMS = [floats(2, 9, 4), floats(2, 9, 40), floats(2, 2), ints(2, 4), ints(2, 2)]
KEEP = {"max_detections": 5}
YOLO = {"classes": 3, "width": 64, "height": 64, "anchors": [1, 2]}
HALVES = Layout((1, 9, 3), np.dtype("float16"))

REFUSALS = [
    ("Nothing", {}, [], "there is no such operator"),
    ("BatchedNms", {}, NMS, "the attribute max_detections is missing"),
    ("BatchedNms", KEEP | {"topk": 1}, NMS, "there is no attribute topk"),
    ("BatchedNms", {"max_detections": 0}, NMS, "max_detections must be at least 1, not 0"),
    ("BatchedNms", {"max_detections": 1.5}, NMS, "max_detections must be whole"),
    ("BatchedNms", {"max_detections": [1, 2]}, NMS, "max_detections takes one value"),
    ("BatchedNms", {"max_detections": 2**30}, NMS, "has 2^31 elements or more"),
    ("BatchedNms", KEEP | {"background": 40}, NMS, "the background 40 is not one of 40 classes"),
    ("BatchedNms", KEEP, NMS[:4], "settings, class_filter, but the node has 4"),
    ("BatchedNms", KEEP, [floats(2, 8, 4), *NMS[1:]], "B being 8, N being 2, not [2,9,40]"),
    ("BatchedNms", KEEP, [floats(2, 9, 3, 4), *NMS[1:]], "C being 3"),
    ("BatchedNms", KEEP, [ints(2, 9, 4), *NMS[1:]], "boxes must be FP32"),
    ("BatchedNms", KEEP, [*NMS[:4], ints(2, 1)], "class_filter needs 2 words"),
    ("BatchedNms", KEEP, [*NMS[:4], ints(3, 2)], "class_filter must be"),
    ("YoloDecode", YOLO, [], "the inputs are heads..., but the node has 0"),
    ("YoloDecode", YOLO, [floats(1, 9, 2, 2)], "9 channels are not a multiple of 5 + 3"),
    ("YoloDecode", YOLO, [floats(1, 16, 2, 2)], "anchors has 2 values, but 2 anchors"),
    ("YoloDecode", YOLO | {"anchors": [1, np.nan]}, [floats(1, 8, 2, 2)], "anchors must be finite"),
    ("YoloDecode", YOLO | {"scale_x_y": [1, 1]}, [floats(1, 8, 2, 2)], "2 values for 1 heads"),
    ("Region", YOLO, [floats(1, 8, 2, 2), ints(4)], "parents has 4 of 3 classes"),
    ("DenseDecode", {"classes": 3}, [floats(1, 9, 6)], "3 classes need 7 channels"),
    ("DenseDecode", {"classes": 3}, [floats(1, 9, 4), HALVES], "like the other features"),
    ("DenseDecode", {"classes": 3, "strides": [8]}, [floats(1, 9, 7)], "need a width and a height"),
    ("Reorg", {}, [floats(1, 4, 3, 2)], "do not divide by the stride 2"),
    ("Reorg", {}, [floats(2**40, 2**40, 2, 2)], "too large"),
]


@pytest.mark.parametrize(("name", "attributes", "inputs", "message"), REFUSALS)
def test_refuses_with_a_message(library, name, attributes, inputs, message):
    with pytest.raises(KernelError, match=f"^Detectd{name}: .*{re.escape(message)}"):
        Kernel(library, f"Detectd{name}", attributes, inputs)


@pytest.mark.parametrize(
    ("address", "workspace", "message"),
    [(0, 256, "has no address"), (260, 256, "not aligned"), (256, 0, "the workspace must hold")],
)
def test_refuses_bad_pointers_before_launching(library, address, workspace, message):
    kernel = Kernel(library, "DetectdBatchedNms", KEEP, NMS)
    with pytest.raises(KernelError, match=message):
        kernel.enqueue([address] * 5, [256] * 5, workspace, 0)


def test_the_reference_page_is_the_tables(library):
    stale = "run python -m tests.operators.reference"
    assert reference.PAGE.read_text("utf-8") == reference.page(library.operators), stale


@pytest.mark.gpu
@pytest.mark.parametrize(("stride", "message"), [(0, "at least 1"), (4, "do not divide")])
def test_an_engine_is_refused_with_a_message(engines, stride, message):
    features = np.zeros((1, 4, 6, 6), np.float32)
    node = Node("DetectdReorg", {"stride": stride}, [features], ["float32"], [True])
    with pytest.raises(engines.trt.EngineError, match=message):
        engines.Engine(model_of(node))
