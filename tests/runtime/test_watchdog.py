import signal
import subprocess
import sys

import pytest

STUCK = """
import ctypes, sys, threading, time
from concurrent.futures import Future
from types import SimpleNamespace
from detectd_runtime import watchdog

def stuck_in_the_driver(calls):
    if calls:
        getattr(ctypes, sys.argv[1])(None).pause()
    replies = Future()
    replies.set_result([])
    return replies

watchdog.GRACE_SECONDS = 0.5
runner = SimpleNamespace(jpeg_decoder="cpu", videos=None, submit=stuck_in_the_driver)
watched = watchdog.Watched(runner, [])
watched.submit([])
ctypes.PyDLL(None).sleep(1)
print("idle is no fault", flush=True)
threading.Thread(target=watched.submit, args=[[SimpleNamespace(table=[1])]]).start()
while True:  # Batches that go on finishing must not excuse the one that does not.
    watched.submit([])
    time.sleep(0.01)
"""


@pytest.mark.parametrize("library", ["PyDLL", "CDLL"], ids=["holding the GIL", "without it"])
def test_a_stuck_runner_dies_and_says_where(library):
    ended = subprocess.run(
        [sys.executable, "-c", STUCK, library], capture_output=True, text=True, timeout=90
    )
    assert ended.returncode == -signal.SIGALRM
    assert ended.stdout == "idle is no fault\n"
    assert "stuck_in_the_driver" in ended.stderr
