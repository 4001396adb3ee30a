"""A repository of each released format is served. Never regenerate them: users have such files.

Each model cuts its 64 x 32 input into cells of 8 x 8 pixels, and gives each cell as a box. The
cell's mean red is the score of class 0, and its mean blue that of class 1.
"""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import detectd
from detectd_models.repository import Repository
from tests.serving import serve

IMAGE = np.zeros((32, 64, 3), np.uint8)
IMAGE[8:16, 16:24, 0], IMAGE[16:24, 40:48, 2] = 255, 204
BOXES = np.array([[16, 8, 24, 16], [40, 16, 48, 24]])
CORNERS, CENTRES = BOXES[:, :2], BOXES[:, :2] + 4


@contextlib.contextmanager
def client_of(name, folder):
    repository = shutil.copytree(Path(__file__).with_name(name), folder / name)
    with (
        serve("--device", "cpu", repository=repository) as server,
        detectd.Client(server.url) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def format_2(tmp_path_factory):
    with client_of("format-2", tmp_path_factory.mktemp("stored")) as client:
        yield client


def test_format_1_with_labels_that_need_escaping(tmp_path):
    with client_of("format-1", tmp_path) as client:
        found = client.detect(IMAGE, "patches")
    assert found.labels == ['red "}\\ patch', "bleu é 青"]
    assert_allclose(found.boxes, BOXES, atol=0.01)


@pytest.mark.parametrize("name", ["rolled-back", "int8", "masks", "keypoints"])
def test_format_2_boxes(format_2, name):
    found = format_2.detect(IMAGE, name)
    assert found.labels == ["red", "blue"]
    assert_allclose(found.boxes, BOXES, atol=0.01)
    assert_allclose(found.scores, [1, 0.8], atol=0.01)


def test_format_2_keeps_its_rollback_and_the_model_that_was_added_first():
    repository = Repository(Path(__file__).with_name("format-2"))
    entry = repository.get("rolled-back")
    assert (entry.version, entry.rollback_of) == (3, "1")
    assert repository.default(repository.names()) == "rolled-back"


def test_format_2_masks(format_2):
    """The logit is a cell's score less 0.5. The score falls to 0 at the next cell's centre."""
    falling = 1 - abs(np.arange(8) - 3.5) / 8
    expected = np.zeros((2, 32, 64), bool)
    for mask, (x, y), score in zip(expected, CORNERS, (1, 0.8), strict=True):
        mask[y : y + 8, x : x + 8] = score * np.outer(falling, falling) > 0.5
    assert_array_equal(format_2.detect(IMAGE, "masks", masks="rle").masks, expected)


def test_format_2_keypoints(format_2):
    found = format_2.detect(IMAGE, "keypoints")
    assert_allclose(found.keypoints, np.stack([CENTRES, CORNERS], axis=1), atol=0.01)
    assert_allclose(found.keypoint_scores, [[1, 0.5]] * 2)


def test_format_2_oriented_boxes(format_2):
    found = format_2.detect(IMAGE, "oriented")
    assert_allclose(found.oriented_boxes, [[*centre, 8, 4, 30] for centre in CENTRES], atol=0.01)
