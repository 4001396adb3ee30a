"""The forms in which an image goes to a runner."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2

from detectd_gateway.images.header import Header
from detectd_gateway.images.orientation import Pixels
from detectd_runtime.geometry import Rect, place
from detectd_runtime.manifest import Manifest
from detectd_runtime.wire import Form, Item, Options


class GpuFrame(NamedTuple):
    """A video frame that a runner keeps under `name`. `pixels` decodes it here, and blocks."""

    name: bytes
    header: Header
    pixels: Callable[[], Pixels]


def for_the_gpu(
    manifest: Manifest,
    image: bytes | GpuFrame,
    header: Header,
    crops: Sequence[Rect],
    options: Options,
) -> list[Item]:
    """Leave the decoding, turning and resizing of a JPEG or a frame to the GPU."""
    data, form = (image, Form.JPEG) if isinstance(image, bytes) else (image.name, Form.FRAME)
    width, height, orientation = header[:3]
    return [
        Item(data, form, width, height, orientation, crop, place(manifest, *crop[2:]), options)
        for crop in crops
    ]


def resized(
    manifest: Manifest, pixels: Pixels, crops: Sequence[Rect], options: Options
) -> list[Item]:
    """Shrink each crop to its place in the network's input, so that the runner only pads it."""
    items = []
    for x, y, width, height in crops:
        placement = place(manifest, width, height)
        size = placement.width, placement.height
        small = cv2.resize(pixels[y : y + height, x : x + width], size)
        whole = Rect(0, 0, *size)
        items.append(Item(small.data.cast("B"), Form.PIXELS, *size, 1, whole, placement, options))
    return items
