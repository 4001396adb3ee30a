import signal
import subprocess
import sys

STUCK = """
import ctypes
from types import SimpleNamespace
from detectd_runtime import watchdog

def stuck_in_the_driver(batch):
    if batch.rows:
        ctypes.PyDLL(None).pause()

watchdog.GRACE_SECONDS = 0.5
runner = SimpleNamespace(decodes_jpeg=False, run=stuck_in_the_driver)
watched = watchdog.Watched(runner, SimpleNamespace(rows=[]))
watched.run(SimpleNamespace(rows=[]))
ctypes.PyDLL(None).sleep(1)
print("idle is no fault", flush=True)
watched.run(SimpleNamespace(rows=[1]))
"""


def test_a_stuck_runner_dies_and_says_where():
    ended = subprocess.run(
        [sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=90
    )
    assert ended.returncode == -signal.SIGALRM
    assert ended.stdout == "idle is no fault\n"
    assert "stuck_in_the_driver" in ended.stderr
