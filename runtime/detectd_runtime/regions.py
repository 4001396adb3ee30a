"""Shared memory in which a gateway on this machine leaves a request's `data`.

Triton's own shared memory would be copied twice on its way to the runner. So a request names one of
these in a parameter, and the runner reads the bytes where they lie.
"""

import contextlib
import json
import mmap
import os
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

FOLDER = Path("/dev/shm")
PARAMETER = "region"

# How the regions' names start. Only a Triton that nobody but its gateway can reach has it set.
PREFIX_VARIABLE = "DETECTD_REGION_PREFIX"


class Regions:
    """A name must never come back for another region."""

    def __init__(self) -> None:
        self._prefix = os.environ.get(PREFIX_VARIABLE)
        self._mapped: dict[str, NDArray[np.uint8]] = {}
        self._lock = Lock()

    def find(self, parameters: str) -> NDArray[np.uint8] | None:
        """Return the region that a request's parameters name, if any. A lost one is empty."""
        if not self._prefix or not (name := json.loads(parameters).get(PARAMETER)):
            return None
        with self._lock:
            if name not in self._mapped and str(name).startswith(self._prefix) and "/" not in name:
                self._map(name)
            return self._mapped.get(name, np.empty(0, np.uint8))

    def _map(self, name: str) -> None:
        # A new region usually takes the place of one that has been deleted.
        self._mapped = {key: kept for key, kept in self._mapped.items() if (FOLDER / key).exists()}
        with contextlib.suppress(FileNotFoundError), (FOLDER / name).open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapped[name] = np.frombuffer(memory, np.uint8)
