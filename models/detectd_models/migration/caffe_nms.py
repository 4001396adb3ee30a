"""NVIDIA's ports of Caffe's DetectionOutput layer, with its box decoding and without."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from detectd_models.graph import FLOAT, INT32
from detectd_models.migration.splice import NMS_OUTPUTS, Plugin, Splice, nms_options
from detectd_runtime.operators.box_decode import Code


class CaffeNms(Plugin):
    shareLocation: bool
    backgroundLabelId: int
    numClasses: PositiveInt
    topK: PositiveInt
    keepTopK: PositiveInt
    scoreBits: int = 16  # Fewer bits only make NVIDIA's FP16 sort coarser.
    isNormalized: bool = True

    def nms_attributes(self) -> dict[str, int]:
        if self.keepTopK > self.topK:
            raise ValueError("with keepTopK over topK, NVIDIA's plugin writes no detections")
        present = 0 <= self.backgroundLabelId < self.numClasses
        return {
            "max_detections": self.keepTopK,
            "class_top_k": self.topK,
            "background": self.backgroundLabelId if present else -1,
            "inclusive": int(not self.isNormalized),
        }

    def labels(self, splice: Splice, classes: str, count: str) -> str:
        """Return the classes as FLOAT, and -1 in the unused slots."""
        slots = np.arange(self.keepTopK, dtype=np.int32)[None]
        used = splice.op("Less", slots, count)
        return splice.op("Where", used, splice.op("Cast", classes, to=FLOAT), np.array([[-1.0]]))


class BatchedNmsDynamic(CaffeNms):
    inputs, outputs = (2,), 4
    count_shape: ClassVar[tuple[int, ...]] = (-1, 1)

    scoreThreshold: float
    iouThreshold: float
    clipBoxes: bool = True
    caffeSemantics: bool = True

    def replace(self, splice: Splice, *inputs: str) -> None:
        if not (self.isNormalized or self.caffeSemantics):
            raise ValueError(
                "isNormalized=0 with caffeSemantics=0 adds a pixel to the boxes but not to their"
                " overlap; set isNormalized=1 for the usual IoU"
            )
        kind = splice.float_type(inputs[0])
        count, boxes, scores, classes, _ = splice.custom(
            "BatchedNms",
            [
                splice.single(inputs[0]),
                splice.op("Reshape", inputs[1], [0, 0, self.numClasses]),
                *nms_options(
                    self.scoreThreshold, self.iouThreshold, self.keepTopK, self.numClasses
                ),
            ],
            NMS_OUTPUTS,
            clip=int(self.clipBoxes),
            **self.nms_attributes(),
        )
        splice.give(
            (splice.op("Reshape", count, self.count_shape), INT32),
            (boxes, kind),
            (scores, kind),
            (self.labels(splice, classes, count), kind),
        )


class BatchedNms(BatchedNmsDynamic):
    count_shape = (-1,)


class NmsDynamic(CaffeNms):
    inputs, outputs = (3,), 2

    confidenceThreshold: float
    nmsThreshold: float
    varianceEncodedInTarget: bool = False
    confSigmoid: bool = False
    codeType: Code = Code.TF_CENTER
    inputOrder: list[Literal[0, 1, 2]] = Field([0, 2, 1], min_length=3, max_length=3)
    isBatchAgnostic: bool = True  # Only NMS_TRT reads it.

    def replace(self, splice: Splice, *inputs: str) -> None:
        offsets, scores, priors = (inputs[index] for index in self.inputOrder)
        kind = splice.float_type(offsets)
        per_box = [4] if self.shareLocation else [self.numClasses, 4]
        confidence, iou = self.confidenceThreshold, self.nmsThreshold
        count, boxes, scores, classes, _ = splice.custom(
            "DetectionOutput",
            [
                splice.op("Reshape", offsets, [0, -1, *per_box]),
                splice.op("Reshape", scores, [0, -1, self.numClasses]),
                splice.op("Reshape", self.priors(splice, splice.single(priors)), [0, 2, -1, 4]),
                *nms_options(confidence, iou, self.keepTopK, self.numClasses),
            ],
            NMS_OUTPUTS,
            code=int(self.codeType),
            # NVIDIA's decoder applies the variances to TensorFlow's code whatever this says.
            variance_in_target=int(
                self.varianceEncodedInTarget and self.codeType != Code.TF_CENTER
            ),
            sigmoid=int(self.confSigmoid),
            clip=1,
            **self.nms_attributes(),
        )
        columns = (_image_numbers(splice, scores), self.labels(splice, classes, count), scores)
        rows = splice.op(
            "Concat", *(splice.op("Reshape", part, [0, 0, 1]) for part in columns), boxes, axis=2
        )
        if splice.output_type(1, FLOAT) == FLOAT:
            # The plugin writes an INT32 into a tensor that it calls FLOAT, and callers rely on it.
            disguised = np.arange(self.keepTopK + 1, dtype=np.int32).view(np.float32)
            count = splice.op("Gather", disguised, count)
        splice.give(
            (splice.op("Reshape", rows, [0, 1, self.keepTopK, 7]), kind),
            (splice.op("Reshape", count, [0, 1, 1, 1]), FLOAT),
        )

    def priors(self, splice: Splice, priors: str) -> str:
        return priors


class Nms(NmsDynamic):
    def priors(self, splice: Splice, priors: str) -> str:
        return splice.op("Slice", priors, [0], [1], [0]) if self.isBatchAgnostic else priors


def _image_numbers(splice: Splice, scores: str) -> str:
    """Return, in the shape [N,K] of `scores`, each detection's place in the batch as FLOAT."""
    shape = splice.op("Shape", scores)
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    numbers = splice.op("Range", zero, splice.op("Gather", shape, zero), one)
    column = splice.op("Reshape", splice.op("Cast", numbers, to=FLOAT), [-1, 1])
    return splice.op("Expand", column, shape)
