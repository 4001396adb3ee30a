import argparse
import copy
import json
import pickle
import re
import zipfile

import numpy as np
import onnx
import pytest

from detectd_models import labels, sources
from detectd_models.errors import ModelError
from detectd_models.options import ImportOptions
from detectd_models.verification import verify
from detectd_runtime.interpreter import Interpreter
from tests.models import running

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
shapes = pytest.importorskip("tests.models.shapes")


@pytest.fixture
def load(tmp_path):
    def load(saved, **options):
        torch.save(saved, tmp_path / "model.pth")
        options.setdefault("size", (shapes.WIDTH, shapes.HEIGHT))
        return sources.load(str(tmp_path / "model.pth"), ImportOptions(**options))

    return load


def assert_gives_torchvisions_detections(imported, model, class_ids=(1, 2)):
    onnx.checker.check_model(imported.model)
    inputs = running.feeds(imported.manifest, shapes.pictures(), 0.05, 0.5)
    found = Interpreter(imported.model, threads=1).run(inputs)
    for index, expected in enumerate(shapes.predict(model, shapes.pictures())):
        count = found["count"][index, 0]
        assert count == len(expected["scores"]) > 0
        np.testing.assert_allclose(found["scores"][index, :count], expected["scores"], atol=0.001)
        np.testing.assert_allclose(found["boxes"][index, :count], expected["boxes"], atol=0.1)
        assert np.array_equal(
            np.take(class_ids, found["classes"][index, :count]), expected["labels"]
        )
    return found


def test_checkpoints_as_training_scripts_save_them(load, trained_rcnn):
    state = trained_rcnn.state_dict()
    old = {}
    for name, tensor in state.items():
        name = re.sub(r"(_blocks\.\d)\.0|(head\.conv)\.0\.0", r"\1\2", name)
        name = re.sub(r"mask_head\.(\d)\.0", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}", name)
        if "num_batches_tracked" not in name:
            old[name] = tensor
    plain = load(state).model
    for saved in (
        old,
        {"model": state, "epoch": 3, "args": argparse.Namespace(lr=0.02)},
        {"optimizer": {0: 1}, "state_dict": {f"module.{k}": v for k, v in state.items()}},
    ):
        assert load(saved).model == plain


def test_own_anchors_and_normalisation(load, trained_rcnn, tmp_path):
    anchors = {"sizes": [[24], [48], [100], [200], [400]], "aspect_ratios": [[0.6, 1, 1.7]] * 5}
    (tmp_path / "anchors.json").write_text(json.dumps(anchors))
    model = copy.deepcopy(trained_rcnn)
    model.rpn.anchor_generator = torchvision.models.detection.rpn.AnchorGenerator(**anchors)
    model.transform.image_mean = [0.5, 0.4, 0.4]
    imported = load(model.state_dict(), priors=tmp_path / "anchors.json", mean=(127.5, 102, 102))
    verify(imported)
    assert_gives_torchvisions_detections(imported, model)


def test_tied_proposals_do_not_fail_the_comparison_with_the_source(load, trained_rcnn):
    state = trained_rcnn.state_dict()
    verify(load(state | {"rpn.head.cls_logits.weight": state["rpn.head.cls_logits.weight"] * 0}))


def test_a_coco_checkpoint_reports_the_80_classes(load, trained_rcnn):
    state, rows = trained_rcnn.state_dict(), np.zeros(91, int)
    rows[[13, 90]] = 1, 2
    for name in [name for name in state if re.search("box_predictor|mask_fcn_logits", name)]:
        state[name] = state[name].unflatten(0, (3, -1))[rows].flatten(0, 1)
    state["roi_heads.box_predictor.cls_score.bias"][1:][rows[1:] == 0] = -100
    imported = load(state)
    assert imported.manifest.labels == labels.COCO
    verify(imported)
    found = assert_gives_torchvisions_detections(imported, trained_rcnn, rows[labels.COCO_IDS])
    plain = assert_gives_torchvisions_detections(load(trained_rcnn.state_dict()), trained_rcnn)
    np.testing.assert_allclose(found["masks"], plain["masks"], atol=0.001)


@pytest.mark.slow
def test_v2_heads(load):
    model = shapes.train(v2=True)
    imported = load(model.state_dict())
    verify(imported)
    found = assert_gives_torchvisions_detections(imported, model)
    expected = shapes.predict(model, shapes.pictures())[0]
    ours = torchvision.models.detection.roi_heads.paste_masks_in_image(
        torch.from_numpy(found["masks"][0, :1, None]),
        torch.from_numpy(expected["boxes"][:1]),
        (shapes.HEIGHT, shapes.WIDTH),
    )
    np.testing.assert_allclose(ours, expected["masks"][:1], atol=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2", "resnext"])
def test_full_size_architectures(load, name):
    """Untrained, with batch norms that have seen some pictures so that values stay in range."""
    torch.manual_seed(0)
    detection = torchvision.models.detection
    if name == "resnext":
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnext50_32x4d", weights=None, norm_layer=torch.nn.BatchNorm2d
        )
        model = detection.FasterRCNN(backbone, 4)
    else:
        model = getattr(detection, name)(weights_backbone=None, num_classes=4)
    with torch.no_grad():
        for _ in range(30):
            model.backbone(torch.randn(2, 3, 64, 64))
    verify(load(model.state_dict()))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_code_in_a_checkpoint_is_never_run(load, trained_rcnn, tmp_path):
    with pytest.raises(ModelError, match=r"state_dict\(\)"):
        load({"model": trained_rcnn.state_dict(), "hook": Payload(tmp_path / "ran")})
    assert not (tmp_path / "ran").exists()


def test_what_is_not_an_rcnn_is_named(load, trained_rcnn, tmp_path):
    state, nothing = trained_rcnn.state_dict(), torch.zeros(9)
    (tmp_path / "five.txt").write_text("a\nb\nc\nd\ne")
    for saved, options, message in [
        (torch.nn.Linear(2, 2).state_dict(), {}, "a classifier"),
        ([1, 2], {}, "not a torchvision Faster or Mask R-CNN"),
        (state | {"roi_heads.keypoint_head.0.weight": nothing}, {}, "Keypoint R-CNN"),
        ({"rpn.head.cls_logits.weight": nothing}, {}, "backbone is not a ResNet"),
        (state | {"rpn.head.cls_logits.weight": nothing}, {}, "9 anchors .* --priors"),
        (state | {"backbone.body.layer1.0.se.weight": nothing}, {}, "Unexpected key.*se.weight"),
        (state, {"labels": tmp_path / "five.txt"}, "5 labels, but the model has 2 classes"),
        (state, {"size": (100, 100)}, "multiple of 32"),
    ]:
        with pytest.raises(ModelError, match=message):
            load(saved, **options)
    path = tmp_path / "model.pth"
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(ModelError, match="truncated"):
        sources.load(str(path), ImportOptions())


@pytest.mark.parametrize(
    ("module", "command"),
    [
        ("ultralytics.nn.tasks", "yolo export model='{}' format=onnx"),
        ("models.yolo", "python export.py --weights '{}' --include onnx"),
    ],
)
def test_a_yolo_checkpoint_gets_its_export_command(tmp_path, module, command):
    path = tmp_path / "my best.pt"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("best/data.pkl", pickle.GLOBAL + f"{module}\nDetectionModel\n.".encode())
    with pytest.raises(ModelError, match=re.escape(command.format(path))):
        sources.load(str(path), ImportOptions())
