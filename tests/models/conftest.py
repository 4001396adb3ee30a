from pathlib import Path

import pytest

from tests.models import seeded


@pytest.fixture
def small(tmp_path):
    """The cfg of a tiny Darknet model, with its weights and names beside it."""
    path = seeded.write(Path(__file__).with_name("small.cfg"), tmp_path / "source")
    path.with_suffix(".names").write_text("nut\nbolt\n")
    return path


@pytest.fixture(scope="session")
def trained_rcnn():
    pytest.importorskip("torchvision")
    from tests.models import shapes

    return shapes.train()
