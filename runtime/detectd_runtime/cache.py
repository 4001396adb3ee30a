"""Where derived files are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def folder() -> Path:
    """Return the folder of built libraries and engines. Everything in it can be made again."""
    return Path(os.environ.get("DETECTD_CACHE") or user_cache_path("detectd"))
