"""Which cfg, weights and names in a folder belong together."""

from pathlib import Path

from detectd_models import labels
from detectd_models.errors import ModelError


def weights_of(cfg: Path) -> Path | None:
    weights = _beside(cfg, ".weights")
    if own := [path for path in weights if path.stem == cfg.stem]:
        return own[0]
    others = [path for path in weights if cfg_of(path) == cfg]
    return others[0] if len(others) == 1 else None


def cfg_of(weights: Path) -> Path | None:
    """Training saves NAME_best.weights and NAME_4000.weights for NAME.cfg."""
    cfgs = _beside(weights, ".cfg")
    for stem in (weights.stem, weights.stem.rpartition("_")[0]):
        if own := [path for path in cfgs if path.stem == stem]:
            return own[0]
    return cfgs[0] if len(cfgs) == 1 else None


def name_files(cfg: Path) -> list[Path]:
    lists = [path for path in _beside(cfg, ".txt") if path.stem.lower() in ("classes", "labels")]
    files = _beside(cfg, ".names") or lists
    return [path for path in files if path.stem == cfg.stem] or files


def names_of(cfg: Path, classes: int) -> Path | None:
    files = name_files(cfg)
    if len(files) == 1 and (files[0].stem == cfg.stem or len(_beside(cfg, ".cfg")) == 1):
        return files[0]
    # The folder serves several models, so only the count can tell.
    fitting = [path for path in files if len(labels.read(path)) == classes]
    if len(fitting) > 1:
        names = " and ".join(path.name for path in fitting)
        raise ModelError(f"{names} could each name the classes of {cfg}; choose with --labels")
    return fitting[0] if fitting else None


def _beside(file: Path, suffix: str) -> list[Path]:
    paths = (path for path in file.parent.iterdir() if path.suffix.lower() == suffix)
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("._"))
