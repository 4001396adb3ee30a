"""Holds a new engine against the CPU, since a wrong engine builds without complaint."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.batch import Call
from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.gpu.runner import GpuRunner
from detectd_runtime.manifest import Manifest
from detectd_runtime.probe import probe
from detectd_runtime.runner import Runner

IMAGES = 3
BEST = 5  # Further down, one proposal more or less can shift the order.


def is_sound(folder: Path, manifest: Manifest, plan: bytes, max_batch: int) -> bool:
    """Compare a few images' best scores with the CPU's, then with their own in a full batch."""
    expected = _scores(CpuRunner(folder, manifest), probe(manifest, range(IMAGES)))
    runner = GpuRunner(plan, manifest, sizes={1, max_batch}, threads=1)
    alone = [_scores(runner, probe(manifest, [seed]))[0] for seed in range(IMAGES)]
    seeds = [place % IMAGES for place in range(max_batch)]
    together = _scores(runner, probe(manifest, seeds))
    # Made-up images score low, so only a relative bound can tell one image's scores from another's.
    # An engine can be held to such a bound against itself, but not against the CPU's precision.
    # They are also unlike the photos that INT8 was calibrated on, so it moves their scores by 0.1.
    margin = 0.2 if manifest.precision == "int8" else 0.02
    return all(
        _agree(ours, theirs, rtol=0.25, atol=margin)
        for ours, theirs in zip(alone, expected, strict=True)
    ) and all(
        _agree(ours[:BEST], alone[seed][:BEST], rtol=0.1, atol=1e-5)
        for ours, seed in zip(together, seeds, strict=True)
    )


def _scores(runner: Runner, calls: list[Call]) -> list[NDArray[np.float32]]:
    """Each call has one image, so its reply starts with a status, a count and the detections."""
    replies = [np.frombuffer(reply, np.float32) for reply in runner.submit(calls).result()]
    return [reply[2:][4::6][: reply.view(np.int32)[1]] for reply in replies]


def _agree(
    scores: NDArray[np.float32], expected: NDArray[np.float32], rtol: float, atol: float
) -> bool:
    """Scores near zero may underflow, so a few may be missing. An overflow loses them all."""
    shared = min(len(scores), len(expected))
    close = np.allclose(scores[:shared], expected[:shared], rtol, atol)
    return close and 2 * shared >= len(expected)
