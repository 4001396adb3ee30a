"""Importers turn a user's files into a graph and its manifest.

Every module or package here that defines `IMPORTER` is one, so a new family is one new file.
"""

import pkgutil
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from detectd_models.options import ImportOptions
from detectd_runtime.manifest import Manifest

__all__ = ["ImportOptions", "Imported", "Importer", "Reference", "importers"]

Reference = Callable[[NDArray[np.uint8]], list[tuple[NDArray[np.float32], NDArray[np.float32]]]]
"""Runs the source itself on a `pixels` batch, and gives each image's boxes and class scores."""


class Imported(NamedTuple):
    model: onnx.ModelProto
    manifest: Manifest
    reference: Reference | None = None


class Importer(NamedTuple):
    kind: str
    """What it imports, for messages: "a Darknet model"."""

    find: Callable[[Path], Path | None]
    """Given any file, returns the main file of its model, or None if that is not of this kind."""

    load: Callable[[Path, ImportOptions], Imported]

    files: Callable[[Path], Iterable[Path]] = lambda path: ()
    """The other files that `load` may read. A change in any makes a new version."""

    options: frozenset[str] = frozenset()
    """Which of size, family, channels, mean, std and priors it heeds. The rest are refused."""


def importers() -> list[Importer]:
    modules = [import_module(f"{__name__}.{item.name}") for item in pkgutil.iter_modules(__path__)]
    return [module.IMPORTER for module in modules if hasattr(module, "IMPORTER")]
