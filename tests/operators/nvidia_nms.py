"""NVIDIA's two NMS plugins, set to do the job of ours with every class of a box a candidate."""

NAMES = ("EfficientNMS_TRT", "BatchedNMSDynamic_TRT")


def nvidia_nms(name, boxes, scores, confidence, iou, keep):
    """Return the plugin's name, attributes, inputs and output types."""
    if name == "EfficientNMS_TRT":
        attributes = {
            "score_threshold": confidence,
            "iou_threshold": iou,
            "max_output_boxes": keep,
            "background_class": -1,
            "score_activation": 0,
            "class_agnostic": 0,
            "box_coding": 0,
        }
        return name, attributes, [boxes, scores], ["int32", "float32", "float32", "int32"]
    attributes = {
        "shareLocation": 1,
        "backgroundLabelId": -1,
        "numClasses": scores.shape[2],
        "topK": 1000,
        "keepTopK": keep,
        "scoreThreshold": confidence,
        "iouThreshold": iou,
        "isNormalized": 1,
        "clipBoxes": 0,
    }
    return name, attributes, [boxes[:, :, None], scores], ["int32", "float32", "float32", "float32"]
