"""R-CNNs through the real server, against the detections that torchvision gave."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import detectd
from tests.serving import serve


@pytest.fixture(scope="module")
def exported(request, tmp_path_factory):
    """DETECTD_TEST_RCNN names a folder from `python -m tests.models.shapes`, for want of torch."""
    folder = tmp_path_factory.mktemp("rcnn")
    if ready := os.environ.get("DETECTD_TEST_RCNN"):
        return Path(shutil.copytree(ready, folder, dirs_exist_ok=True))
    model = request.getfixturevalue("trained_rcnn")
    from tests.models import shapes

    return shapes.export(model, folder)


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def client(request, exported):
    with (
        serve("--device", request.param, repository=exported / "repository") as server,
        detectd.Client(server.url, timeout=120) as client,
    ):
        assert {model.device for model in client.models()} == {request.param}
        yield client


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", ["faster", "mask"])
def test_detections_are_torchvisions(client, exported, name, batch):
    cases = []
    for index in range(4):
        with np.load(exported / f"{index}.npz") as case:
            cases.append(dict(case))
    options = {"masks": "rle"} if name == "mask" else {}
    results = []
    for start in range(0, len(cases), batch):
        images = [case["image"] for case in cases[start : start + batch]]
        results += client.detect_batch(images, name, **options)

    for found, expected in zip(results, cases, strict=True):
        assert expected["scores"][0] > 0.8
        assert len(found) == len(expected["scores"])
        for ours in range(len(found)):
            # Two scores may be so close that rounding swaps them.
            distances = np.abs(expected["boxes"] - found.boxes[ours]).max(1)
            distances[expected["labels"] - 1 != found.class_ids[ours]] = np.inf
            theirs = distances.argmin()
            assert distances[theirs] < 1
            assert abs(found.scores[ours] - expected["scores"][theirs]) < 0.01
            if name == "mask":
                mask, other = found.masks[ours], expected["masks"][theirs]
                assert (mask ^ other).sum() <= 0.02 * (mask | other).sum()
    assert name != "mask" or all(found.masks[0].sum() > 300 for found in results)
