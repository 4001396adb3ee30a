"""Holds a new engine against the CPU, since a wrong engine builds without complaint."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.gpu.runner import GpuRunner
from detectd_runtime.manifest import Manifest
from detectd_runtime.probe import probe
from detectd_runtime.results import Results

IMAGES = 3


def agrees_with_cpu(folder: Path, manifest: Manifest, plan: bytes, max_batch: int) -> bool:
    """Compare the best scores of a few images: alone, and in every place of a full batch."""
    expected = _scores(CpuRunner(folder, manifest).run(probe(manifest, range(IMAGES))))
    runner = GpuRunner(plan, manifest, sizes={1, max_batch})
    for seeds in ([0], [place % IMAGES for place in range(max_batch)]):
        found = _scores(runner.run(probe(manifest, seeds)))
        if not all(_agree(ours, expected[seed]) for ours, seed in zip(found, seeds, strict=True)):
            return False
    return True


def _scores(results: Results) -> list[NDArray[np.float32]]:
    return np.split(results.detections[:, 4], results.summary[:-1, 1].cumsum())


def _agree(scores: NDArray[np.float32], expected: NDArray[np.float32]) -> bool:
    """Scores near zero may underflow, so a few may be missing. An overflow loses them all."""
    shared = min(len(scores), len(expected))
    close = np.allclose(scores[:shared], expected[:shared], rtol=0.25, atol=0.02)
    return close and 2 * shared >= len(expected)
