"""A made-up image, for proving that a model runs before anyone's photo depends on it."""

import cv2
import numpy as np

from detectd_runtime.batch import Batch
from detectd_runtime.geometry import Rect
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Form, Item, Options, pack_table


def probe(manifest: Manifest) -> Batch:
    """Return a batch of one image with edges at every scale, asking for its best raw scores."""
    size = (manifest.width, manifest.height)
    random = np.random.default_rng(0)
    layers = [
        cv2.resize(random.random((cells, cells, 3)), size, interpolation=cv2.INTER_NEAREST)
        for cells in (3, 7, 19, 53)
    ]
    pixels = (255 * np.average(layers, 0, (8, 4, 2, 1))).astype(np.uint8).ravel()
    whole = Rect(0, 0, *size)
    options = Options(0, 1, min(20, manifest.max_detections), multi_label=True, masks=True)
    item = Item(pixels.data, Form.PIXELS, *size, 1, whole, whole, options)
    table = np.frombuffer(pack_table(manifest, [item], [0]), np.uint8)
    return Batch.gather(manifest, [pixels], [table])
