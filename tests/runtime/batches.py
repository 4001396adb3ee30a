"""Batches for the runners, made as a client of Triton makes them."""

from itertools import accumulate

import numpy as np

from detectd_runtime import host_tensors
from detectd_runtime.batch import Batch, Call
from detectd_runtime.geometry import Rect, place
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Form, Item, Options, pack_table, row_type

OPTIONS = Options(0.25, 0.45, 100)

# Each of these spoils the table row of a 40 x 30 image, for a network whose input is 64 x 64.
BAD_CELLS = [
    ("offset", -1),
    ("offset", 1),
    ("offset", 2**31 - 1),
    ("length", 0),
    ("length", 30),
    ("form", 3),
    ("size", (-40, -30)),
    ("orientation", 0),
    ("orientation", 6),
    ("crop", (1, 0, 40, 30)),
    ("crop", (2**31 - 1, 0, 40, 30)),
    ("crop", (0, 0, 0, 30)),
    ("placement", (0, -1, 64, 48)),
    ("placement", (0, 20, 64, 48)),
]


def manifest_of(width, height, resize="stretch"):
    return Manifest(
        family="test", labels=("a",), width=width, height=height, resize=resize, padding=(1, 2, 3)
    )


def jpeg_item(manifest, file, width, height, options=OPTIONS):
    whole = Rect(0, 0, width, height)
    return Item(file, Form.JPEG, width, height, 1, whole, place(manifest, width, height), options)


def pixel_item(manifest, pixels, options=OPTIONS):
    height, width, _ = pixels.shape
    return jpeg_item(manifest, pixels.tobytes(), width, height, options)._replace(form=Form.PIXELS)


def turned(manifest, item, orientation, cropped):
    """Return the item under an EXIF orientation, whole or with some of its edges cut off."""
    width, height = (item.height, item.width) if orientation > 4 else (item.width, item.height)
    x, y = (width // 3, height // 4) if cropped else (0, 0)
    crop = Rect(x, y, width - 2 * x, height - y)
    placement = place(manifest, crop.width, crop.height)
    return item._replace(orientation=orientation, crop=crop, placement=placement)


def on_cpu(manifest, items):
    """The network's input, as the CPU runner makes it from items of pixels."""
    batch = batch_of(manifest, items)
    return host_tensors.feeds(manifest, batch.buffers[0], batch.rows)["pixels"].astype(int)


def call_of(manifest, items):
    """One request. Items that hold the same bytes object share their place in it."""
    blobs = {id(item.data): item.data for item in items}
    starts = dict(zip(blobs, accumulate(map(len, blobs.values()), initial=0), strict=False))
    table = pack_table(manifest, items, [starts[id(item.data)] for item in items])
    data = np.frombuffer(b"".join(blobs.values()), np.uint8)
    return Call(data, np.frombuffer(bytearray(table), row_type(manifest.filter_words)))


def batch_of(manifest, items):
    return Batch.gather(manifest, [call_of(manifest, items)])
