"""Small seeded checkpoints against transformers' own post-processing."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from detectd_models import sources
from detectd_models.errors import ModelError
from detectd_models.importers import ImportOptions, rt_detr
from detectd_models.verification import scenes, verify
from detectd_runtime.interpreter import Interpreter
from tests.models.running import feeds

KINDS = ["RTDetr", "RTDetrV2", "DFine"]


def checkpoint(folder, kind):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    torch.manual_seed(0)
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=[16] * 4,
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=backbone,
        id2label=dict(enumerate("abcde")),
        encoder_in_channels=[16] * 3,
        decoder_in_channels=[32] * 3,
        decoder_layers=2,
        num_queries=20,
        **dict.fromkeys(
            ["encoder_hidden_dim", "encoder_ffn_dim", "d_model", "decoder_ffn_dim"], 32
        ),
    )
    model = getattr(transformers, f"{kind}ForObjectDetection")(config).eval()
    for weights in model.parameters():
        if weights.ndim > 1:  # Its own start leaves every query the same score and box.
            torch.nn.init.kaiming_uniform_(weights, a=1)
    processor = transformers.RTDetrImageProcessor(size={"width": 128, "height": 96})
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.requires_grad_(False), processor


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_gives_the_detections_of_transformers(tmp_path, kind):
    model, processor = checkpoint(tmp_path, kind)
    imported, images = sources.load(str(tmp_path), ImportOptions()), scenes(3, 128, 96)
    verify(imported)
    assert imported.manifest.labels == tuple("abcde")
    found = Interpreter(imported.model, 1).run(feeds(imported.manifest, images, 0, 1, limit=20))
    outputs = model(**processor(list(images), return_tensors="pt"))
    expected = processor.post_process_object_detection(outputs, 0, [(96, 128)] * 3)
    assert np.abs(found["boxes"][0] - found["boxes"][1]).max() > 5
    for index, own in enumerate(expected):
        assert found["classes"][index, :20].tolist() == own["labels"].tolist()
        np.testing.assert_allclose(found["scores"][index, :20], own["scores"], atol=1e-4)
        np.testing.assert_allclose(found["boxes"][index, :20], own["boxes"], atol=0.05)


@pytest.mark.slow
def test_missing_weights_are_not_made_up(tmp_path):
    checkpoint(tmp_path, "RTDetr")
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.enc_score_head.weight"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(ModelError, match=r"lacks 1 tensors.*enc_score_head"):
        sources.load(str(tmp_path), ImportOptions())


def test_without_torch_it_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "d_fine"}')
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr(rt_detr, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"\[torch\] extra"):
        sources.load(str(tmp_path), ImportOptions())
