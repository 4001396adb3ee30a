"""NVIDIA's EfficientNMS_TRT, which most YOLO and EfficientDet exports end in."""

from typing import Literal

import numpy as np
from onnx import helper
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from detectd_models.graph import INT32
from detectd_models.migration.splice import NMS_OUTPUTS, Plugin, Splice, nms_options

# The node does not say how many classes it has, and a class filter may be longer than needed.
MOST_CLASSES = 65536


class EfficientNms(Plugin):
    inputs, outputs = (2, 3), 4

    score_threshold: NonNegativeFloat
    iou_threshold: PositiveFloat
    max_output_boxes: PositiveInt
    background_class: int = -1
    score_activation: bool = False
    class_agnostic: bool = False
    box_coding: Literal[0, 1] = 0

    def replace(self, splice: Splice, *inputs: str) -> None:
        kind = splice.float_type(inputs[0])
        # This plugin's thresholds include their own value, in the scores' type; ours do not.
        least = helper.tensor_dtype_to_np_dtype(kind).type(self.score_threshold)
        inclusive = np.array([least, self.iou_threshold], np.float32)
        confidence, iou = np.nextafter(inclusive, np.float32(-1))
        limit = self.max_output_boxes
        count, boxes, scores, classes, _ = splice.custom(
            "BatchedNms",
            [
                self._corners(splice, *map(splice.single, inputs[::2])),
                splice.op("Reshape", inputs[1], [0, 0, 0]),
                *nms_options(confidence, iou, limit, MOST_CLASSES, self.class_agnostic),
            ],
            NMS_OUTPUTS,
            max_detections=limit,
            background=max(self.background_class, -1),
            sigmoid=int(self.score_activation),
        )
        splice.give((count, INT32), (boxes, kind), (scores, kind), (classes, INT32))

    def _corners(self, splice: Splice, boxes: str, anchors: str | None = None) -> str:
        """Return the boxes as corners, decoded if there are anchors."""
        if anchors is None and self.box_coding == 0:
            return boxes
        boxes = splice.op("Reshape", boxes, [0, 0, -1, 4])
        first, second = _halves(splice, boxes)
        if anchors is not None:
            centres, sizes = _halves(splice, splice.op("Reshape", anchors, [0, 0, 1, 4]))
            if self.box_coding == 0:
                moves = _ordered(splice, first, second)
                return splice.op("Add", moves, _ordered(splice, centres, sizes))
            first = splice.op("Add", splice.op("Mul", first, sizes), centres)
            second = splice.op("Mul", splice.op("Exp", second), sizes)
        reach = splice.op("Mul", second, 0.5)
        low, high = splice.op("Sub", first, reach), splice.op("Add", first, reach)
        return splice.op("Concat", low, high, axis=3)


def _halves(splice: Splice, boxes: str) -> list[str]:
    return [splice.op("Slice", boxes, [start], [start + 2], [3]) for start in (0, 2)]


def _ordered(splice: Splice, first: str, second: str) -> str:
    low, high = splice.op("Min", first, second), splice.op("Max", first, second)
    return splice.op("Concat", low, high, axis=3)
