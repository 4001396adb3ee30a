"""Resize: the twin of the kernel that fills the network's input. It is not a plugin."""

import cv2
import numpy as np
from numpy.typing import NDArray

from detectd_runtime.geometry import Rect


def resize(
    image: NDArray[np.uint8], orientation: int, crop: Rect, placement: Rect, out: NDArray[np.uint8]
) -> None:
    """Draw `crop` of the upright image into `placement` of `out`, bilinearly, not antialiased."""
    if orientation > 4:
        image = image.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    source = image[crop.y : crop.y + crop.height, crop.x : crop.x + crop.width]
    x, y, width, height = placement
    out[y : y + height, x : x + width] = cv2.resize(source, (width, height))
