import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from detectd_models import labels, sources, triton_config
from detectd_models.errors import ModelError
from detectd_models.options import ImportOptions
from detectd_runtime.manifest import Manifest
from tests.models import running

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def candidates(model, inputs):
    return running.tensors(model, running.node(model, "DetectdBatchedNms").input[:2], inputs)


def predict(network, pixels):
    """Return transformers' boxes and class probabilities for the same pixels."""
    processor = transformers.DetrImageProcessor(do_resize=False)
    with torch.no_grad():
        out = network.eval()(**processor(list(pixels), return_tensors="pt"))
    centres, sizes = np.split(out.pred_boxes.numpy() * np.tile(pixels.shape[2:0:-1], 2), 2, -1)
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
    return boxes, out.logits.softmax(-1).numpy()


@pytest.fixture(scope="module")
def default_model():
    return sources.load(sources.DEFAULT, ImportOptions(size=(400, 300)))


def test_default_model_agrees_with_transformers(shared, default_model):
    model, manifest, _ = default_model
    inputs = running.feeds(manifest, running.photos(shared, 2))
    network = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    their_boxes, their_scores = predict(network, inputs["pixels"])
    boxes, scores = candidates(model, inputs)

    categories = json.loads((shared / "coco/instances.json").read_text())["categories"]
    categories.sort(key=lambda category: category["id"])
    assert manifest.labels == tuple(category["name"] for category in categories)
    assert (scores > 0.9).sum() >= 3
    assert np.abs(scores - their_scores[..., [each["id"] for each in categories]]).max() < 0.001
    assert np.abs(boxes - their_boxes).max() < 0.1


def test_the_ready_entry_describes_the_default_model(default_model):
    manifest = default_model.manifest.model_copy(update={"width": 800, "height": 800})
    config = triton_config.to_text(triton_config.configuration("detr-resnet-50", 1, manifest))
    ready = Path(__file__).parents[2] / "model_repository/detr-resnet-50"
    assert (ready / "config.pbtxt").read_text() == config
    assert Manifest.read(ready / "1") == manifest


def test_default_model_stays_far_inside_the_range_of_fp16(shared, default_model):
    model, manifest, _ = default_model
    names = [node.output[0] for node in model.graph.node if node.op_type in ("MatMul", "Add")]
    values = running.tensors(model, names, running.feeds(manifest, running.photos(shared, 1)))
    assert max(np.abs(each).max() for each in values) < np.finfo(np.float16).max / 8


@pytest.fixture
def fine_tuned(tmp_path):
    """A small DETR on transformers' own ResNet, saved as a training run leaves it."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[16, 32, 32, 64],
        depths=[1, 2, 1, 2],
        out_features=["stage4"],
    )
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=4,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        num_queries=7,
        init_std=0.3,
        id2label={0: "N/A", 1: "écrou", 2: "N/A", 3: "bolt"},
    )
    network = transformers.DetrForObjectDetection(config)
    network.save_pretrained(tmp_path / "parts")
    return network, tmp_path / "parts"


def test_fine_tuned_model_agrees_and_hides_its_unused_labels(shared, fine_tuned):
    network, folder = fine_tuned
    model, manifest, _ = sources.load(str(folder), ImportOptions(size=(100, 70)))
    inputs = running.feeds(manifest, running.photos(shared, 3))
    their_boxes, their_scores = predict(network, inputs["pixels"])
    boxes, scores = candidates(model, inputs)
    assert manifest.labels == ("écrou", "bolt")
    assert np.abs(scores[0] - scores[1]).max() > 0.005
    np.testing.assert_allclose(scores, their_scores[..., [1, 3]], atol=5e-4)
    np.testing.assert_allclose(boxes, their_boxes, atol=0.1)
    assert sources.default_name(str(folder / "model.safetensors")) == "parts"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"position_embedding_type": "learned"}, "position_embedding_type is not supported"),
        ({"id2label": {"0": "one"}}, "has 4 classes, but .* has 1 labels"),
        ({"model_type": "vit"}, "of type 'vit'"),
    ],
)
def test_configurations_that_cannot_be_built_are_named(fine_tuned, change, message):
    config = fine_tuned[1] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        sources.load(str(config.parent), ImportOptions())


def test_padding_is_refused(fine_tuned):
    with pytest.raises(ModelError, match="must be stretch"):
        sources.load(str(fine_tuned[1]), ImportOptions(resize="letterbox"))


def test_damaged_weights_are_named(fine_tuned):
    path = fine_tuned[1] / "model.safetensors"
    tensors = load_file(path)
    tensors["class_labels_classifier.bias"][0] = np.nan
    save_file(tensors, path)
    with pytest.raises(ModelError, match="NaN or infinity in class_labels_classifier"):
        sources.load(str(path), ImportOptions())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="truncated"):
        sources.load(str(path), ImportOptions())


def test_coco_ids_that_were_never_annotated_are_not_classes():
    names = list(labels.COCO)
    for gap in (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83):
        names.insert(gap, "hat")
    assert [names[index] for index in labels.reported(names)] == list(labels.COCO)
