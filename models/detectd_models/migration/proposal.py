"""The proposal layer of TAO's Faster R-CNN."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from detectd_models.graph import FLOAT, INT32
from detectd_models.migration.splice import Plugin, Splice

# The plugin does not limit a box's growth. At this limit a box covers any image, and is finite.
MAX_LOG_SCALE = 60.0


class Proposal(Plugin):
    inputs, outputs = (2,), 1

    input_height: PositiveInt
    input_width: PositiveInt
    rpn_stride: PositiveInt
    roi_min_size: NonNegativeFloat = 0
    nms_iou_threshold: PositiveFloat
    pre_nms_top_n: PositiveInt
    post_nms_top_n: PositiveInt
    anchor_sizes: Annotated[list[PositiveFloat], Field(min_length=1)]
    anchor_ratios: Annotated[list[PositiveFloat], Field(min_length=1)]

    def replace(self, splice: Splice, *inputs: str) -> None:
        shapes = np.sqrt([(ratio, 1 / ratio) for ratio in self.anchor_ratios])
        reach = np.concatenate([size / 2 * shapes for size in self.anchor_sizes])
        width, height = self.input_width, self.input_height
        rois, _, _ = splice.custom(
            "Proposals",
            [np.array([[0, 0, width, height]], np.int32), *inputs],
            [FLOAT, INT32, FLOAT],
            anchors=(np.hstack([-reach, reach]) + self.rpn_stride / 2).ravel().tolist(),
            strides=[float(self.rpn_stride)] * 2,
            pre_nms_top_k=self.pre_nms_top_n,
            max_proposals=self.post_nms_top_n,
            iou=self.nms_iou_threshold,
            # The plugin keeps a side strictly over its minimum, measured without the last pixel.
            min_size=float(np.nextafter(np.float32(self.roi_min_size + 1), np.float32(np.inf))),
            max_log_scale=MAX_LOG_SCALE,
            caffe=1,
        )
        rows_first = splice.op("Gather", rois, [1, 0, 3, 2], axis=2)
        normalised = splice.op("Div", rows_first, np.array([[[height - 1.0, width - 1.0] * 2]]))
        splice.give((splice.op("Reshape", normalised, [0, 0, 4, 1]), splice.float_type(inputs[0])))
