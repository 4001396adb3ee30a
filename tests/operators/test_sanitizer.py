import subprocess
import sys
from pathlib import Path

import pytest

RUNS = {
    "memcheck": (["pytest", "-q", "tests/operators", "-k", "writes_every_output"], " passed"),
    "racecheck": (["tests.operators.one_image"], "DetectdYoloDecode"),
}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", RUNS)
def test_compute_sanitizer_finds_nothing(library, tool):
    module, sign_of_work = RUNS[tool]
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable, "-m"]
    root = Path(__file__).parents[2]
    done = subprocess.run([*command, *module], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    assert sign_of_work in done.stdout
