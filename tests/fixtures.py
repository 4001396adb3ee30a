"""Servers that the end-to-end tests share."""

import pytest

from tests import serving

MODELS = ["yolo-fastest-1.1", "yolov4-tiny", "yolov8n-seg"]


@pytest.fixture(scope="session")
def server(shared):
    """A running `detectd serve` of `MODELS`, the first as its default. Tests must not harm it."""
    with serving.serve(*(shared / "models" / name for name in MODELS)) as running:
        yield running
