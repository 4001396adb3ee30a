import json
import re
import subprocess

import cv2
import numpy as np
import onnx
import pytest

from detectd_models import labels, sources
from detectd_models.options import ImportOptions
from tests.models import running, seeded
from tests.serving import DETECTD, serve

slow = pytest.mark.slow
# By OpenCV and pycocotools. OpenCV's [region] layer runs an NMS of its own, at IoU 0.4, so
# YOLO-LITE has two figures: through that layer, and from its raw head.
REFERENCE_AP = {
    ("yolov4-tiny", "0.65"): 25.1,
    ("yolo-fastest-1.1", "0.65"): 12.0,
    ("yolo-lite", "0.4"): 3.1,
    ("yolo-lite", "0.65"): 3.5,
}


def opencv(path, pixels, scratch):
    """Return OpenCV's raw heads, and its boxes and scores in our order, for one image."""
    text = re.sub(r"(?m)^thresh *=.*$", "", path.read_text())
    text = re.sub(r"(?m)^(\[yolo\]|\[region\])", r"\1\nthresh=0\nnms_threshold=0", text)
    (scratch / "opencv.txt").write_text(text)
    net = cv2.dnn.readNetFromDarknet(str(scratch / "opencv.txt"), str(path.with_suffix(".weights")))
    net.enableFusion(False)
    net.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255))
    names = list(net.getLayerNames())
    last = list(net.getUnconnectedOutLayersNames())
    # A permutation lies between each head and its decoder.
    results = net.forward([names[names.index(name) - 2] for name in last] + last)
    heads, decoded = results[: len(last)], results[len(last) :]
    rows = np.vstack(
        [
            each.reshape(head[0, 0].size, -1, each.shape[1]).swapaxes(0, 1).reshape(each.shape)
            for head, each in zip(heads, decoded, strict=True)
        ]
    )
    centres, sizes = np.split(rows[:, :4] * np.tile(pixels.shape[1::-1], 2), 2, 1)
    return heads, np.hstack([centres - sizes / 2, centres + sizes / 2]), rows[:, 5:]


def assert_agrees_with_opencv(path, photo, size, scratch):
    model, manifest, _ = sources.load(str(path), ImportOptions(size=size))
    onnx.checker.check_model(model)
    inputs = running.feeds(manifest, [photo[::-1], photo])
    decoder = running.node(model, "DetectdYoloDecode", "DetectdRegion")
    *heads, boxes, scores = running.tensors(model, [*decoder.input, *decoder.output], inputs)
    their_heads, their_boxes, their_scores = opencv(path, inputs["pixels"][1], scratch)
    for head, theirs in zip(heads, their_heads, strict=True):
        np.testing.assert_allclose(head[1:], theirs, atol=0.02)
    assert (their_scores > 0.005).sum() >= 100
    # OpenCV's [region] always runs an NMS of its own, which zeroes the scores that it suppresses.
    kept = their_scores > 0 if decoder.op_type == "DetectdRegion" else ...
    np.testing.assert_allclose(scores[1][kept], their_scores[kept], atol=0.002)
    np.testing.assert_allclose(boxes[1], their_boxes, atol=0.2, rtol=0.002)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("yolov2", (160, 128)),
        ("yolov3-spp", (160, 128)),
        pytest.param("yolov2", None, marks=slow),
        pytest.param("yolov3-spp", None, marks=slow),
        pytest.param("yolov2-tiny", (224, 160), marks=slow),
        pytest.param("yolov3-tiny", (224, 160), marks=slow),
        pytest.param("yolov3", (224, 160), marks=slow),
        pytest.param("yolov4", (224, 160), marks=slow),
        pytest.param("yolov4-csp", (224, 160), marks=slow),
    ],
)
def test_seeded_weights_agree_with_opencv(shared, tmp_path, name, size):
    photos = running.photos(shared, 2)
    path = seeded.write(shared / f"darknet-cfg/{name}.cfg", tmp_path, photos, size=size)
    assert_agrees_with_opencv(path, photos[0], size, tmp_path)
    path.with_suffix(".weights").unlink()


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yolo-lite"])
def test_trained_weights_agree_with_opencv(shared, tmp_path, name):
    path = shared / "models" / name / f"{name}.cfg"
    assert_agrees_with_opencv(path, running.photos(shared, 1)[0], None, tmp_path)


def test_rarer_layers_agree_with_opencv(shared, small, tmp_path):
    assert_agrees_with_opencv(small, running.photos(shared, 1)[0], None, tmp_path)


def test_a_grey_network_reads_luma(shared, small, tmp_path):
    small.write_text(small.read_text().replace("channels=3", "channels=1"))
    grey = cv2.cvtColor(running.photos(shared, 1)[0], cv2.COLOR_RGB2GRAY)
    path = seeded.write(small, tmp_path / "grey")
    model, manifest, _ = sources.load(str(path), ImportOptions())
    inputs = running.feeds(manifest, running.photos(shared, 1))
    (scores,) = running.tensors(model, running.node(model, "DetectdYoloDecode").output[1:], inputs)
    theirs = opencv(path, cv2.resize(grey, (64, 32)), tmp_path)[2]
    np.testing.assert_allclose(scores[0], theirs, atol=0.002)


@slow
def test_yolo9000_gives_each_box_one_class_of_its_tree(shared, tmp_path):
    photos = running.photos(shared, 2)
    path = seeded.write(shared / "darknet-cfg/yolo9000.cfg", tmp_path, photos, size=(160, 160))
    model, manifest, _ = sources.load(str(path), ImportOptions(size=(160, 160)))
    region = running.node(model, "DetectdRegion")
    head, scores = running.tensors(
        model, [region.input[0], region.output[1]], running.feeds(manifest, photos)
    )
    assert manifest.labels == labels.read(shared / "darknet-cfg/9k.names")
    assert ((scores > 0).sum(2) == 1).all()
    objectness = 1 / (1 + np.exp(-head[:, 4 :: 5 + 9418].reshape(2, -1)))
    np.testing.assert_allclose(scores.max(2), objectness, atol=1e-5)


@slow
@pytest.mark.parametrize(("name", "iou"), REFERENCE_AP)
def test_reference_ap_through_the_server(shared, name, iou):
    with serve(shared / "models" / name) as server:
        data = [shared / "coco/instances.json", shared / "coco/images"]
        options = ["--url", server.url, "--iou", iou, "--json"]
        report = subprocess.check_output([*DETECTD, "eval", *data, *options])
    print(name, iou, ap := json.loads(report)["box"]["ap"])
    assert ap == pytest.approx(REFERENCE_AP[name, iou], abs=0.3)
