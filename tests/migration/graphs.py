"""Graphs of one NVIDIA plugin each, with inputs for them."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from detectd_models.migration import rewrite
from detectd_runtime.interpreter import Interpreter
from tests.operators.regions import distinct, normal, priors, regions

FLOAT, INT32 = TensorProto.FLOAT, TensorProto.INT32
BATCH, BOXES, CLASSES, KEPT = 3, 200, 4, 60


class Case(NamedTuple):
    op_type: str
    inputs: list
    outputs: list
    attributes: dict

    @property
    def feeds(self):
        return {f"in{index}": array for index, array in enumerate(self.inputs)}

    def original(self, batch="batch", opset=13):
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [batch if len(array) == BATCH else len(array), *array.shape[1:]],
            )
            for name, array in self.feeds.items()
        ]
        outputs = [
            helper.make_tensor_value_info(f"out{index}", kind, [batch, *shape])
            for index, (kind, shape) in enumerate(self.outputs)
        ]
        names = [value.name for value in outputs]
        node = helper.make_node(self.op_type, list(self.feeds), names, "layer", **self.attributes)
        graph = helper.make_graph([node], "original", inputs, outputs)
        return helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)]
        )

    def migrated(self, batch="batch"):
        model = self.original(batch)
        rewrite(model)
        return model

    def run(self):
        """Return the migrated graph's outputs, having checked them against the declared ones."""
        model = self.migrated()
        onnx.checker.check_model(model, full_check=True)
        assert model.graph.input == self.original().graph.input
        assert model.graph.output == self.original().graph.output
        results = list(Interpreter(model, threads=1).run(self.feeds).values())
        for result, (kind, shape) in zip(results, self.outputs, strict=True):
            assert result.shape == (BATCH, *shape)
            assert result.dtype == helper.tensor_dtype_to_np_dtype(kind)
        return results


def class_scores(logits=False):
    """A crowded image, one with nothing over 0.3, and one with a few candidates."""
    scores = distinct(1, BATCH, BOXES, CLASSES) * np.float32([[[1]], [[0.2]], [[0.31]]])
    return np.log(scores / (1 - scores)) if logits else scores


def batched_nms(op_type="BatchedNMSDynamic_TRT", **changes):
    attributes = {
        "shareLocation": 1,
        "backgroundLabelId": -1,
        "numClasses": CLASSES,
        "topK": KEPT,
        "keepTopK": KEPT,
        "scoreThreshold": 0.3,
        "iouThreshold": 0.15,
        "isNormalized": 1,
    } | changes
    each = 1 if attributes["shareLocation"] else CLASSES
    boxes = regions(0, BATCH, BOXES * each, 300, 300).reshape(BATCH, BOXES, each, 4)
    boxes /= 300 if attributes["isNormalized"] else 1
    count = (INT32, [1] if "Dynamic" in op_type else [])
    outputs = [count, (FLOAT, [KEPT, 4]), (FLOAT, [KEPT]), (FLOAT, [KEPT])]
    return Case(op_type, [boxes, class_scores()], outputs, attributes)


def efficient_nms(anchored=False, **changes):
    attributes = {
        "score_threshold": 0.3,
        "iou_threshold": 0.15,
        "max_output_boxes": KEPT,
        "background_class": -1,
        "score_activation": 0,
        "class_agnostic": 0,
        "box_coding": 0,
        "plugin_version": "1",
    } | changes
    boxes = regions(0, BATCH, BOXES, 300, 300)
    if attributes["box_coding"]:
        low, high = np.split(boxes, 2, axis=2)
        boxes = np.concatenate([(low + high) / 2, high - low], axis=2)
    scores = class_scores(attributes["score_activation"])
    inputs = [normal(2, BATCH, BOXES, 4) / 4, scores, boxes[:1]] if anchored else [boxes, scores]
    outputs = [(INT32, [1]), (FLOAT, [KEPT, 4]), (FLOAT, [KEPT]), (INT32, [KEPT])]
    return Case("EfficientNMS_TRT", inputs, outputs, attributes)


def ssd_nms(op_type="NMS_TRT", **changes):
    attributes = {
        "shareLocation": 1,
        "varianceEncodedInTarget": 0,
        "backgroundLabelId": 0,
        "numClasses": CLASSES,
        "topK": KEPT,
        "keepTopK": KEPT,
        "confidenceThreshold": 0.3,
        "nmsThreshold": 0.15,
        "inputOrder": [0, 2, 1],
        "confSigmoid": 0,
        "isNormalized": 1,
        "codeType": 1,
    } | changes
    each = 1 if attributes["shareLocation"] else CLASSES
    parts = [
        normal(0, BATCH, BOXES * each * 4, 1, 1) / 20,
        class_scores(attributes["confSigmoid"]).reshape(BATCH, -1, 1, 1),
        np.concatenate([priors(seed, BOXES) for seed in range(BATCH)]).reshape(BATCH, 2, -1, 1),
    ]
    inputs = [parts[attributes["inputOrder"].index(place)] for place in range(3)]
    return Case(op_type, inputs, [(FLOAT, [1, KEPT, 7]), (FLOAT, [1, 1, 1])], attributes)


def proposal(op_type="ProposalDynamic", **changes):
    attributes = {
        "input_height": 192,
        "input_width": 256,
        "rpn_stride": 16,
        "roi_min_size": 12.0,
        "nms_iou_threshold": 0.3,
        "pre_nms_top_n": 300,
        "post_nms_top_n": 200,
        "anchor_sizes": [20.0, 64.0],
        "anchor_ratios": [1.0, 0.5, 2.0],
    } | changes
    inputs = [distinct(0, BATCH, 6, 12, 16), normal(1, BATCH, 24, 12, 16) / 2]
    return Case(op_type, inputs, [(FLOAT, [attributes["post_nms_top_n"], 4, 1])], attributes)


def normalize(**changes):
    attributes = {
        "weights": [1.0, 2.0, 3.0, 20.0],
        "nbWeights": 1,
        "acrossSpatial": 0,
        "channelShared": 0,
        "eps": 1e-10,
    } | changes
    return Case("Normalize_TRT", [normal(0, BATCH, 4, 5, 6)], [(FLOAT, [4, 5, 6])], attributes)
