import cv2
import numpy as np
import onnx

from detectd_runtime.interpreter import Interpreter
from examples.own_engine import with_nms


def test_the_examples_graph_finds_a_person(shared):
    model = with_nms(onnx.load(shared / "models/yolov8n/yolov8n.onnx"))
    photo = cv2.imread(str(shared / "formats/hopper.png"))
    pixels = cv2.dnn.blobFromImage(photo, 1 / 255, (640, 640), swapRB=True)
    feeds = {"images": pixels, "thresholds": np.float32([[0.25, 0.45]])}
    found = Interpreter(model, threads=1).run(feeds)
    assert 1 <= found["count"].item() <= 5
    assert found["classes"][0, 0] == 0
