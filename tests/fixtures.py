"""Servers that the end-to-end tests share."""

import os

import pytest

from tests import serving

# On a GPU each model costs an engine build, so a run of a few tests can name fewer.
MODELS = os.environ.get("DETECTD_TEST_MODELS", "yolo-fastest-1.1,yolov4-tiny,yolov8n-seg").split(
    ","
)
ON_GPU = os.environ.get("DETECTD_DEVICE") == "gpu"


@pytest.fixture(scope="session")
def server(shared):
    """A running `detectd serve` of `MODELS`, the first as its default. Tests must not harm it."""
    with serving.serve(*(shared / "models" / name for name in MODELS)) as running:
        yield running
