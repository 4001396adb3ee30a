import numpy as np
import pytest
from PIL import Image, ImageOps

from detectd_runtime.geometry import Rect, place, to_image
from detectd_runtime.manifest import Manifest
from detectd_runtime.operators.resize import resize


def manifest_of(rule):
    return Manifest(family="test", labels=("a",), width=640, height=416, resize=rule)


@pytest.mark.parametrize(
    ("rule", "size", "expected"),
    [
        ("stretch", (100, 700), (0, 0, 640, 416)),
        ("letterbox", (1280, 400), (0, 108, 640, 200)),
        ("letterbox", (333, 500), (181, 0, 277, 416)),
        ("top-left", (335, 500), (0, 0, 278, 416)),
        ("letterbox", (60000, 1), (0, 207, 640, 1)),
    ],
)
def test_placement(rule, size, expected):
    assert place(manifest_of(rule), *size) == expected


@pytest.mark.parametrize("rule", ["stretch", "letterbox", "top-left"])
def test_a_box_returns_to_where_it_was_drawn(rule):
    random = np.random.default_rng(0)
    for width, height in random.integers(200, 1200, (20, 2)).tolist():
        image = np.zeros((height, width, 3), np.uint8)
        box = [width // 5, height // 3, width // 2, height - 20]
        image[box[1] : box[3], box[0] : box[2]] = 255
        crop, placement = Rect(0, 0, width, height), place(manifest_of(rule), width, height)
        canvas = np.zeros((416, 640, 3), np.uint8)
        resize(image, 1, crop, placement, canvas)
        ys, xs = np.nonzero(canvas[..., 0] > 127)
        seen = np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]], np.float32)
        np.testing.assert_allclose(to_image(seen, crop, placement)[0], box, atol=1.5)


def test_boxes_are_clipped_to_the_part_shown():
    boxes = np.array([[-50, 0, 900, 400]], np.float32)
    mapped = to_image(boxes, Rect(1000, 2000, 1280, 400), Rect(0, 108, 640, 200))
    assert mapped.tolist() == [[1000, 2000, 2280, 2400]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_pillows(orientation):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    whole, out = Rect(0, 0, *expected.shape[1::-1]), np.zeros_like(expected)
    resize(pixels, orientation, whole, whole, out)
    assert (out == expected).all()
