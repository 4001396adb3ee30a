"""Ends a process that is stuck in the GPU's driver, where nothing else can reach it."""

import faulthandler
import signal
import time

from detectd_runtime.batch import Batch
from detectd_runtime.results import Results
from detectd_runtime.runner import Runner

GRACE_SECONDS = 10


class Watched:
    """A runner that dies, with a traceback, when a batch takes far longer than `sample` did.

    Triton would go on feeding the other instances and call the model healthy. A dead process is
    something that the supervisor sees and replaces.
    """

    def __init__(self, runner: Runner, sample: Batch) -> None:
        self._runner = runner
        self.decodes_jpeg = runner.decodes_jpeg
        start = time.monotonic()
        runner.run(sample)
        self._seconds_an_image = 0.05 + 20 * (time.monotonic() - start)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.register(signal.SIGALRM, file=2, chain=True)

    def run(self, batch: Batch) -> Results:
        signal.setitimer(
            signal.ITIMER_REAL, GRACE_SECONDS + len(batch.rows) * self._seconds_an_image
        )
        try:
            return self._runner.run(batch)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
