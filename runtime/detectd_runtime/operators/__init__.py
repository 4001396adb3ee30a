"""The NumPy twin of each plugin: the CPU's implementation, and the kernel's oracle.

The operator `DetectdBatchedNms` is the function `batched_nms` of the module `batched_nms`. A twin
takes the node's inputs by position and its attributes by keyword, and returns a tuple of arrays.
"""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from numpy.typing import NDArray

DOMAIN = "detectd"
PREFIX = "Detectd"

Twin = Callable[..., tuple[NDArray[Any], ...]]


def twin(op_type: str) -> Twin:
    """Return the NumPy implementation of the plugin with this name."""
    if not re.fullmatch(f"{PREFIX}([A-Z][a-z0-9]*)+", op_type):
        raise ValueError(f"{op_type!r} is not a detectd operator")
    name = "_".join(re.findall("[A-Z][a-z0-9]*", op_type.removeprefix(PREFIX))).lower()
    function: Twin = getattr(import_module(f"{__name__}.{name}"), name)
    return function
