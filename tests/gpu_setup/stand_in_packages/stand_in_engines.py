"""Puts the CPU in the place of TensorRT's builder and engines, leaving the rest of the GPU's path.

Files in the folder STAND_IN_CONTROLS steer it. While `hold` exists, builds wait. `fail` makes them
fail, and `fail-to-load` the engines. `batch` is the largest batch that fits, in gigabytes too.
"""

import os
import sys
import time
from pathlib import Path

from detectd_runtime.gpu import builder, cuda, engine_cache, runner

CONTROLS = Path(os.environ["STAND_IN_CONTROLS"])


def largest_batch():
    return int((CONTROLS / "batch").read_text()) if (CONTROLS / "batch").exists() else 1024


def build(model, recipe, *_):
    with (CONTROLS / "builds").open("a") as record:
        print(recipe.max_batch, file=record)
    while (CONTROLS / "hold").exists():
        time.sleep(0.1)
    if (CONTROLS / "fail").exists():
        raise engine_cache.EngineError("TensorRT could not build the engine: as the test asked")
    if recipe.max_batch > largest_batch():
        raise cuda.OutOfMemoryError("CUDA_ERROR_OUT_OF_MEMORY")
    return b"a plan"


def run_on_the_cpu(folder):
    sys.path.append(str(Path(__file__).parents[3]))
    from tests.video.host_videos import HostVideoRunner

    def open_runner(plan, manifest):
        assert not (CONTROLS / "fail-to-load").exists(), "the engine does not load"
        return HostVideoRunner(folder, manifest)

    runner.GpuRunner = open_runner


builder.build = build
cuda.use = lambda gpu=0: None
engine_cache.is_sound = lambda *_: True
engine_cache.cuMemGetInfo = lambda: (0, largest_batch() << 30, 0)
