"""The proposal and pooling layer of py-faster-rcnn, as NVIDIA's RPROI_TRT and as ours."""

import numpy as np

from tests.operators.regions import distinct, normal

STRIDE, RATIOS, SCALES = 16, [0.5, 1.0, 2.0], [2.0, 4.0, 8.0]


def nvidia_and_ours(batch, channels, height, width, top_k, most):
    """Return each plugin's name, attributes, inputs and output types."""
    objectness = distinct(0, batch, 9, height, width)
    tensors = [
        np.hstack([1 - objectness, objectness]),
        normal(1, batch, 36, height, width) / 4,
        normal(2, batch, channels, height, width),
    ]
    theirs = {
        "poolingH": 7,
        "poolingW": 7,
        "featureStride": STRIDE,
        "preNmsTop": top_k,
        "nmsMaxOut": most,
        "anchorsRatioCount": 3,
        "anchorsScaleCount": 3,
        "iouThreshold": 0.7,
        "minBoxSize": 16.0,
        "spatialScale": 1 / STRIDE,
        "anchorsRatios": RATIOS,
        "anchorsScales": SCALES,
    }
    widths = np.round(STRIDE / np.sqrt(RATIOS))
    sizes = np.column_stack([widths, np.floor(widths * RATIOS + 0.5)])
    reach = (sizes[:, None] * np.reshape(SCALES, (-1, 1)) / 2).reshape(-1, 2)
    ours = {
        "anchors": (np.hstack([-reach, reach]) + (STRIDE - 1) / 2).ravel().tolist(),
        "strides": [float(STRIDE)] * 2,
        "pre_nms_top_k": top_k,
        "max_proposals": most,
        "min_size": 16.0,
        "caffe": 1,
        "height": 7,
        "width": 7,
        "scale": 1 / STRIDE,
    }
    image = np.tile(np.float32([height * STRIDE, width * STRIDE, 1]), (batch, 1, 1, 1))
    placement = np.tile(np.int32([0, 0, width * STRIDE, height * STRIDE]), (batch, 1))
    types = ["float32", "int32", "float32", "float32"]
    return (
        ("RPROI_TRT", theirs, [*tensors, image], ["float32"] * 2),
        ("DetectdPooledProposals", ours, [placement, *tensors], types),
    )
