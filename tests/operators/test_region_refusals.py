"""The SSD, R-CNN and streaming operators refuse a bad node before anything runs."""

import numpy as np
import pytest

from detectd_runtime.kernels import Kernel, KernelError, Layout


def floats(*shape):
    return Layout(shape, np.dtype("float32"))


def ints(*shape):
    return Layout(shape, np.dtype("int32"))


MAP, ROIS = floats(2, 3, 5, 5), [floats(2, 9, 4), ints(2, 1)]
PRIORS = {"input_width": 9, "input_height": 9, "min_sizes": [4]}
RPN = {"anchors": [0, 0, 9, 9] * 3, "strides": [8, 8], "pre_nms_top_k": 9, "max_proposals": 9}
HEADS = [ints(2, 4), MAP, floats(2, 12, 5, 5)]
BINS = {"height": 2, "width": 2}
KEPT = [floats(2, 9, 4), ints(2, 9), ints(2, 1), ints(2, 4)]

REFUSED = [
    ("PriorBox", PRIORS | {"max_sizes": [5, 6]}, [MAP], "max_sizes must have a value for each"),
    ("PriorBox", PRIORS | {"min_sizes": [4] * 129}, [MAP], "more than 128 boxes"),
    ("GridAnchor", {"variances": [0.1]}, [MAP], "variances must have 4 values"),
    ("BoxDecode", {}, [floats(2, 9, 4), floats(1, 2, 8, 4)], "priors must be"),
    ("BoxDecode", {"code": 4}, [floats(2, 9, 4), floats(1, 2, 9, 4)], "code"),
    ("Normalize", {}, [MAP, floats(2)], "scales must be"),
    ("Proposals", RPN | {"anchors": [0, 0, 9, 9]}, HEADS, "anchors must have 12 values"),
    ("Proposals", RPN | {"strides": [8]}, HEADS, "strides must have an x and a y"),
    ("Proposals", RPN, [*HEADS[:2], floats(2, 12, 5, 4)], "do not suit objectness"),
    ("Proposals", RPN, [ints(3, 4), *HEADS[1:]], "one for each of 2 images"),
    ("Proposals", RPN, HEADS + HEADS[1:] * 8, "more than 8 levels"),
    ("RoiAlign", BINS | {"scales": [1, 0.5]}, [*ROIS, MAP], "scales must have a value for each"),
    ("RoiAlign", BINS | {"scales": [1] * 9}, ROIS + [MAP] * 9, "more than 8 levels"),
    ("RoiPool", BINS | {"scale": 1}, [*ROIS, floats(2, 3, 0, 5)], "has no cell"),
    ("RoiDecode", {}, [floats(2, 9, 3), floats(2, 9, 4), *ROIS, ints(2, 4)], "need 4 values"),
    ("ScatterNd", {}, [MAP, ints(4, 5), floats(4)], "do not name slices"),
    ("ScatterNd", {}, [MAP, ints(4, 3), floats(4, 4)], r"updates must be \[4,5\]"),
    (
        "PrototypeMasks",
        {"input_width": 9, "input_height": 9},
        [floats(2, 50, 2), MAP, *KEPT],
        "too few coefficients",
    ),
]


@pytest.mark.parametrize(("name", "attributes", "inputs", "cause"), REFUSED)
def test_the_message_names_the_cause(library, name, attributes, inputs, cause):
    with pytest.raises(KernelError, match=f"Detectd{name}: .*{cause}"):
        Kernel(library, f"Detectd{name}", attributes, inputs)
