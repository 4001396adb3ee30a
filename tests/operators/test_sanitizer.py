import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(library, tool):
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    tests = ["-m", "pytest", "-q", Path(__file__).parent, "-k", "writes_every_output"]
    done = subprocess.run([*sanitizer, sys.executable, *tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    assert " passed" in done.stdout
