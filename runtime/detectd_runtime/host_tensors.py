"""A graph's inputs in host memory, from table rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.contract import PIXELS
from detectd_runtime.geometry import Rect
from detectd_runtime.manifest import Manifest
from detectd_runtime.operators.resize import resize
from detectd_runtime.wire import OPTION_TENSORS


def feeds(
    manifest: Manifest, data: NDArray[np.uint8], rows: NDArray[np.void]
) -> dict[str, NDArray[Any]]:
    """Return every input that a graph may declare, for valid rows of pixels."""
    pixels = np.empty((len(rows), manifest.height, manifest.width, 3), np.uint8)
    pixels[:] = np.tile(np.array(manifest.padding, np.uint8), (manifest.width, 1))
    for row, out in zip(rows, pixels, strict=True):
        width, height = row["size"]
        image = data[row["offset"] :][: row["length"]].reshape(height, width, 3)
        crop, placement = Rect(*row["crop"].tolist()), Rect(*row["placement"].tolist())
        resize(image, row["orientation"], crop, placement, out)
    return {PIXELS: pixels} | {name: np.ascontiguousarray(rows[name]) for name in OPTION_TENSORS}
