"""One Caffe layer, run by OpenCV."""

import cv2
import numpy as np


def run_caffe_layer(kind, parameters, *inputs):
    names = [f"input{index}" for index in range(len(inputs))]
    text = ""
    for name, array in zip(names, inputs, strict=True):
        sides = " ".join(f"dim: {side}" for side in array.shape)
        text += f'input: "{name}" input_shape {{ {sides} }}\n'
    bottoms = " ".join(f'bottom: "{name}"' for name in names)
    text += f'layer {{ name: "out" type: "{kind}" {bottoms} top: "out" {parameters} }}'
    network = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
    for name, array in zip(names, inputs, strict=True):
        network.setInput(array, name)
    return network.forward()


def detection_rows(offsets, scores, priors, parameters):
    """Return DetectionOutput's rows for one image, best first: label, score and corners."""
    rows = run_caffe_layer(
        "DetectionOutput",
        f"detection_output_param {{ num_classes: {scores.shape[1]} {parameters} }}",
        offsets.reshape(1, -1),
        scores.reshape(1, -1),
        priors.reshape(*priors.shape[:2], -1),
    ).reshape(-1, 7)
    rows = rows[rows[:, 2] > 0]
    return rows[np.argsort(-rows[:, 2]), 1:]
