import huggingface_hub
import pytest
from click.testing import CliRunner

from detectd.cli import main
from detectd_models import sources
from detectd_models.repository import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "models")


@pytest.fixture
def run(repository):
    def run(*arguments, status=0, **env):
        env["DETECTD_REPOSITORY"] = str(repository.path)
        result = CliRunner().invoke(
            main, list(map(str, arguments)), env=env, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.output

    return run


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_add_list_and_remove(run, small):
    assert "no models" in run("list")
    assert "small version 1" in run("add", small)
    run("add", small.parent, "--precision", "FP32", DETECTD_SIZE="96x64")
    assert [line.split() for line in run("list").splitlines()[1:]] == [
        ["small", "1", "darknet", "64x32", "stretch", "2", "no", "fp16"],
        ["source", "1", "darknet", "96x64", "stretch", "2", "no", "fp32"],
    ]
    run("remove", "small")
    assert "no model small" in (output := run("remove", "small", status=1))
    assert "it has source" in output


def test_options_reach_the_manifest(run, small, repository, tmp_path):
    (tmp_path / "names.yaml").write_text("names: [écrou, vis]", "utf-8")
    flags = "--name parts --resize letterbox --max-batch 3 --instances 2 --detection-limit 7"
    flags += " --default-confidence 0 --default-iou 0.6"
    run("add", small, "--labels", tmp_path / "names.yaml", *flags.split())
    manifest = repository.get("parts").manifest
    assert manifest.labels == ("écrou", "vis")
    assert (manifest.resize, manifest.max_batch, manifest.instances) == ("letterbox", 3, 2)
    assert (manifest.max_detections, manifest.defaults.confidence) == (7, 0)
    assert manifest.defaults.iou == 0.6


@pytest.mark.parametrize(
    "flag", ["--size=0", "--size=6x", "--mean=1,2", "--mean=nan", "--std=0", "--default-iou=nan"]
)
def test_values_that_make_no_sense(run, small, flag):
    assert flag.partition("=")[0] in run("add", small, flag, status=2)


def test_only_a_change_makes_a_new_version(run, small, repository):
    run("add", small)
    before = contents(repository.path), repository.path.stat().st_mtime_ns
    small.touch()
    assert "version 1" in run("add", small)
    assert (contents(repository.path), repository.path.stat().st_mtime_ns) == before
    small.with_suffix(".names").write_text("nut\nscrew")
    assert "version 2" in run("add", small)
    assert "version 3" in run("add", small, "--max-batch", "2")
    small.write_text(small.read_text().replace("4,6", "5,6"))
    assert "version 4" in run("add", small, "--max-batch", "2")


def test_a_refusal_leaves_the_repository_as_it_was(run, small, repository, tmp_path):
    run("add", small)
    before = contents(repository.path)
    (tmp_path / "one.txt").write_text("nut")
    assert "1 labels" in run("add", small, "--labels", tmp_path / "one.txt", status=1)
    assert "--mean does not apply" in run("add", small, "--mean", "3", status=1)
    small.with_suffix(".weights").write_bytes(small.with_suffix(".weights").read_bytes()[:-9])
    assert "truncated" in run("add", small, status=1)
    assert contents(repository.path) == before


@pytest.mark.parametrize("suffix", [".engine", ".UFF", ".etlt"])
def test_compiled_models_are_refused_naming_the_file_needed(run, tmp_path, suffix):
    (tmp_path / f"model{suffix}").write_bytes(b"\1")
    assert ".onnx file" in run("add", tmp_path / f"model{suffix}", status=1)


def test_what_is_no_model(run, tmp_path):
    assert "hf:OWNER/NAME" in run("add", "facebook/detr-resnet-50", status=1)
    assert "holds no model" in run("add", tmp_path, status=1)
    assert "Cannot download hf:a/b/c" in run("add", "hf:a/b/c", status=1)
    assert "is a URL" in run("add", "https://example.com/best.onnx", status=1)


def test_an_empty_source_is_not_the_working_folder(run, small, monkeypatch):
    monkeypatch.chdir(small.parent)
    assert "SOURCE is empty" in run("add", "", status=1)
    assert "source version 1" in run("add", ".")


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("hf:owner/my-model@no_timm", "my-model"),
        ("runs/Détecteur (final).v2.onnx", "Detecteur-final-.v2"),
        ("模型.onnx", "model"),
    ],
)
def test_default_names(source, name):
    assert sources.default_name(source) == name


def test_an_onnx_model_from_the_hub_is_fetched_once(run, shared, tmp_path, monkeypatch):
    """No detector in ONNX is sure to stay on the hub, so a local file stands in for one."""
    fetched = []

    def download(name, file, revision):
        assert (name, revision) == ("owner/nano", "v2")
        fetched.append(file)
        return tmp_path / file

    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").symlink_to(shared / "models/yolox-nano/yolox-nano.onnx")
    files = ["config.json", "model.safetensors", "onnx/model.onnx", "onnx/model_int8.onnx"]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert "nano version 1" in run("add", "hf:owner/nano@v2")
    assert "nano version 1" in run("add", "hf:owner/nano@v2")
    assert fetched == ["config.json", "onnx/model.onnx"]
