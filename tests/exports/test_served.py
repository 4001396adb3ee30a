"""The trained models through the real server. With DETECTD_DEVICE=gpu, these test the GPU."""

import json
import subprocess

import cv2
import numpy as np
import onnxruntime
import pytest

from detectd import Client
from tests import serving
from tests.fixtures import ON_GPU
from tests.models.running import read

REFERENCE_AP = {
    "yolov5n": {"box": 29.3},
    "yolox-nano": {"box": 28.4},
    "yolov8n": {"box": 39.0},
    "yolov8n-seg": {"box": 37.4, "mask": 30.6},
    "yolo11n-pose": {"keypoints": 48.9},
}
FACE_MODELS = ["ultraface", "ultraface-raw", "yufacedetectnet"]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "yolox-nano" else pytest.mark.slow) for n in REFERENCE_AP],
)
def test_coco_models_reach_their_reference_ap(shared, name):
    """The quickest model on a CPU is in every run."""
    truth = "person_keypoints" if "keypoints" in REFERENCE_AP[name] else "instances"
    data = [shared / f"coco/{truth}.json", shared / "coco/images"]
    with serving.serve(shared / "models" / name) as server:
        options = ["--url", server.url, "--json", "--concurrency", "64" if ON_GPU else "4"]
        report = json.loads(subprocess.check_output([*serving.DETECTD, "eval", *data, *options]))
    measured = {kind: report[kind]["ap"] for kind in REFERENCE_AP[name]}
    print(name, measured)
    assert measured == pytest.approx(REFERENCE_AP[name], abs=0.5 if ON_GPU else 0.3)


@pytest.fixture(scope="module")
def faces(shared):
    folders = [shared / "models" / name for name in FACE_MODELS]
    # In FP16, UltraFace's near-tied scores can make NMS keep a neighbouring box.
    with serving.serve(*folders, "--precision", "fp32") as server, Client(server.url) as client:
        yield client


def ultraface(shared, image):
    """Both forms are held against the decoded one, in ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(
        shared / "models/ultraface/version-RFB-320.onnx", options, ["CPUExecutionProvider"]
    )
    blob = cv2.dnn.blobFromImage(image, 1 / 128, (320, 240), (127, 127, 127))
    scores, boxes = (output[0] for output in session.run(["scores", "boxes"], {"input": blob}))
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)
    kept = list(cv2.dnn.NMSBoxes(sized.tolist(), scores[:, 1].tolist(), 0.3, 0.3))
    return boxes[kept], scores[kept, 1]


def caffe(shared, image):
    stem = shared / "models/yufacedetectnet/yufacedetectnet-open-v1"
    net = cv2.dnn.readNetFromCaffe(f"{stem}.prototxt", f"{stem}.caffemodel")
    net.setInput(cv2.dnn.blobFromImage(image, 1, (320, 240), (104, 117, 123), swapRB=True))
    rows = net.forward()[0, 0]
    return rows[:, 3:], rows[:, 2]


@pytest.mark.parametrize("name", FACE_MODELS)
def test_face_models_agree_with_their_own_runtimes(shared, faces, name):
    paths = [shared / "formats/hopper.png", *sorted((shared / "coco/images").iterdir())[:31]]
    images = [read(path) for path in paths]
    # As PNG, so that the JPEG decoders' differences are no part of this.
    files = [cv2.imencode(".png", image[..., ::-1])[1].tobytes() for image in images]
    results = faces.detect_batch(files, model=name, confidence=0.3)
    compared = 0
    for image, result in zip(images, results, strict=True):
        boxes, scores = (caffe if name == "yufacedetectnet" else ultraface)(shared, image)
        ours = result.boxes, result.scores
        theirs = boxes.clip(0, 1) * (image.shape[1::-1] * 2), scores
        for (sure, its_scores), (others, other_scores) in ((ours, theirs), (theirs, ours)):
            for box, score in zip(sure[its_scores > 0.32], its_scores, strict=False):
                same = (np.abs(others - box).max(1) <= 1) & (np.abs(other_scores - score) <= 0.01)
                assert same.any(), (box, score, others, other_scores)
                compared += 1
    assert compared >= 30
