"""Which shared memory a runner agrees to read."""

import json

import pytest

from detectd_runtime import regions


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(regions, "FOLDER", tmp_path)
    monkeypatch.setenv(regions.PREFIX_VARIABLE, "ours-")
    (tmp_path / "ours-folder").mkdir()
    for name in ("ours-1", "ours-2", "theirs"):
        (tmp_path / name).write_bytes(name.encode())
    return tmp_path


def naming(name):
    return json.dumps({regions.PARAMETER: name})


def test_a_region_shows_what_was_last_written(folder):
    known = regions.Regions()
    assert known.find("{}") is None
    assert bytes(known.find(naming("ours-1"))) == b"ours-1"
    with (folder / "ours-1").open("r+b") as file:
        file.write(b"OURS")
    assert bytes(known.find(naming("ours-1"))) == b"OURS-1"


@pytest.mark.parametrize("name", ["theirs", "ours-folder/../theirs", "ours-absent", 7])
def test_no_other_file_is_read(folder, name):
    assert len(regions.Regions().find(naming(name))) == 0


def test_a_triton_that_others_can_reach_reads_none(folder, monkeypatch):
    monkeypatch.setenv(regions.PREFIX_VARIABLE, "")
    assert regions.Regions().find(naming("ours-1")) is None


def test_a_deleted_region_is_let_go_when_another_comes(folder):
    known = regions.Regions()
    known.find(naming("ours-1"))
    (folder / "ours-1").unlink()
    known.find(naming("ours-2"))
    assert len(known.find(naming("ours-1"))) == 0
