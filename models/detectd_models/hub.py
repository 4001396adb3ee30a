"""Models on the Hugging Face hub, and folders laid out as they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub

from detectd_models.errors import ModelError
from detectd_models.text import read_json

PREFIX = "hf:"
CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
ONNX = "onnx/model.onnx"


def model_type(path: Path) -> str | None:
    """Return the `model_type` of the transformers checkpoint that this file is part of, if any."""
    parts = (CONFIG, WEIGHTS)
    if path.name in parts and all(path.with_name(name).is_file() for name in parts):
        return str(read_json(path.with_name(CONFIG)).get("model_type"))
    return None


def downloads(source: str) -> Iterator[Path]:
    """Yield the forms that `hf:OWNER/NAME[@REVISION]` has: its safetensors, then its ONNX file.

    Each is fetched, with a progress bar, only when asked for. Cached safetensors serve offline.
    """
    name, _, pinned = source.removeprefix(PREFIX).partition("@")
    revision = pinned or None

    def fetch(file: str) -> Path:
        with _explained(source):
            return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))

    with _explained(source):
        files = _listing(name, revision)
    settings = {file: fetch(file) for file in (CONFIG, PREPROCESSOR) if file in files}
    kinds = read_json(settings[CONFIG]).get("architectures") if CONFIG in settings else None
    if WEIGHTS in files and "ForObjectDetection" in str(kinds):
        yield fetch(WEIGHTS)
    exports = [file for file in files if file.lower().endswith(".onnx")]
    chosen = [file for file in (ONNX, "model.onnx") if file in exports][:1] or exports
    if len(chosen) > 1:
        raise ModelError(f"{source} holds {', '.join(exports)}; download one, and add that file")
    for export in chosen:
        # An ONNX file's external data is named after it.
        yield {file: fetch(file) for file in files if file.startswith(export)}[export]


def _listing(name: str, revision: str | None) -> list[str]:
    try:
        return huggingface_hub.list_repo_files(name, revision=revision)
    except Exception:
        cached = huggingface_hub.try_to_load_from_cache(name, WEIGHTS, revision=revision)
        if not isinstance(cached, str):
            raise
        return [path.name for path in Path(cached).parent.iterdir()]


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client raises those of whichever HTTP library it has.
        raise ModelError(f"Cannot download {source}: {' '.join(str(error).split())}") from error
