"""Made-up images, for proving that a model runs before anyone's photo depends on it."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from detectd_runtime.batch import Call
from detectd_runtime.geometry import Rect
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Form, Item, Options, pack_table, row_type


def probe(manifest: Manifest, seeds: Sequence[int] = (0,), form: Form = Form.PIXELS) -> list[Call]:
    """Return a call with the image of each seed, asking for its best raw scores."""
    size = (manifest.width, manifest.height)
    whole = Rect(0, 0, *size)
    options = Options(0, 1, min(20, manifest.max_detections), multi_label=True, masks=True)
    calls, row = {}, row_type(manifest.filter_words)
    for seed in set(seeds):
        pixels = _image(seed, size)
        content = cv2.imencode(".jpg", pixels)[1] if form == Form.JPEG else pixels
        data = content.ravel()
        item = Item(data.data, form, *size, 1, whole, whole, options)
        calls[seed] = Call(data, np.frombuffer(pack_table(manifest, [item], [0]), row))
    return [calls[seed] for seed in seeds]


def _image(seed: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Blocks of colour, with edges at every scale."""
    random = np.random.default_rng(seed)
    layers = [
        cv2.resize(random.random((cells, cells, 3)), size, interpolation=cv2.INTER_NEAREST)
        for cells in (3, 7, 19, 53)
    ]
    pixels: NDArray[np.uint8] = (255 * np.average(layers, 0, (8, 4, 2, 1))).astype(np.uint8)
    return pixels
