"""The reader that decides which files the hardware decoder is trusted with, under sanitizers."""

import numpy as np
import pytest
import simplejpeg

from tests.runtime import jpegs


@pytest.mark.parametrize("size", [(1, 1), (17, 9), (333, 251)])
def test_whole_files_pass(accepts, size):
    assert accepts(list(jpegs.every_kind(*size))) == [True] * 15


def test_real_photos_pass(accepts, shared):
    paths = sorted((shared / "coco" / "images").iterdir())[::5]
    paths += [shared / "formats" / name for name in ("Landscape_6.jpg", "sugarshack.mpo")]
    assert accepts([path.read_bytes() for path in paths]) == [True] * 52


def test_other_codings_are_left_to_the_cpu(accepts, shared):
    names = ("app13-multiple.jpg", "pil_sample_cmyk.jpg", "hopper.png")
    assert accepts([(shared / "formats" / name).read_bytes() for name in names]) == [False] * 3


def test_no_shortened_file_passes(accepts):
    files = [short for file in jpegs.every_kind(333, 251) for short in jpegs.shortened(file)]
    assert accepts(files) == [False] * len(files)


def test_libjpeg_finds_no_missing_data_in_a_mutated_file_that_passes(accepts):
    random = np.random.default_rng(0)
    files = [jpegs.mutated(file, random) for file in jpegs.every_kind(64, 48) for _ in range(300)]
    passed = [file for file, verdict in zip(files, accepts(files), strict=True) if verdict]
    assert 500 < len(passed) < len(files) - 500
    for file in passed:
        try:
            simplejpeg.decode_jpeg(file, strict=True)
        except ValueError as error:
            assert "JFIF revision" in str(error)
