"""Models on the Hugging Face hub, and folders laid out as they are."""

from pathlib import Path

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


def download(source: str) -> Path:
    """Fetch `hf:OWNER/NAME[@REVISION]`, with progress bars, and return its weights or ONNX file."""
    import huggingface_hub  # Slow to import, and most commands never need it.

    name, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        files = huggingface_hub.list_repo_files(name, revision=revision or None)
        main = _main_file(source, files)
        # An ONNX file's external data is named after it.
        wanted = [file for file in files if file in (CONFIG, PREPROCESSOR) or file.startswith(main)]
        paths = {
            file: huggingface_hub.hf_hub_download(name, file, revision=revision or None)
            for file in wanted
        }
    except ModelError:
        raise
    except Exception as error:  # The hub's client raises those of whichever HTTP library it has.
        raise ModelError(f"Cannot download {source}: {' '.join(str(error).split())}") from error
    return Path(paths[main])


def _main_file(source: str, files: list[str]) -> str:
    exports = [file for file in files if file.lower().endswith(".onnx")]
    if WEIGHTS in files and CONFIG in files:
        return WEIGHTS
    if len(exports) == 1:
        return exports[0]
    if usual := [file for file in (ONNX, "model.onnx") if file in exports]:
        return usual[0]
    if exports:
        raise ModelError(f"{source} holds {', '.join(exports)}; download one, and add that file")
    raise ModelError(f"{source} holds neither {WEIGHTS} with its {CONFIG}, nor an ONNX file")
