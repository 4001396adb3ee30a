"""python -m benchmarks.serving DATA --tensorrt-backend FOLDER --dali-backend FOLDER"""

from pathlib import Path

import click

from benchmarks.figures import recording
from benchmarks.material import DETR, SEG, SPP, TINY, V8N, V8N_INT8, Material
from benchmarks.rig import FOLDER, Rig, rig_options
from benchmarks.serving import building
from benchmarks.serving.cases import Cases
from benchmarks.serving.contenders import Contenders
from benchmarks.serving.table import ROWS

# Each case's model, and the engines that it needs beside detectd's own.
CASES = {
    "rest": (TINY, []),
    "nvjpeg": (TINY, []),
    "decoder": (TINY, []),
    "baseline_c": (TINY, ["B"]),
    "two_services": (TINY, []),
    "four_cores": (TINY, []),
    "jpeg_engines": (TINY, []),
    "workers": (TINY, []),
    "protocols": (TINY, []),
    "baseline_a": (TINY, ["A"]),
    "baseline_b": (TINY, ["B"]),
    "yolov8n": (V8N, [building.WITHOUT_PASSES, "B", "A"]),
    "int8": (V8N_INT8, []),
    "detr": (DETR, []),
    "masks": (SEG, ["A"]),
    "large": (SPP, []),
}
GROUPS = {
    "goals": ["rest", "nvjpeg", "decoder", "baseline_c", "two_services", "four_cores"],
    "tiny": ["rest", "nvjpeg", "protocols", "baseline_a", "baseline_b"],
}


@click.command()
@click.argument("data", type=FOLDER)
@click.option("--tensorrt-backend", type=FOLDER, help="Triton's, for the baselines.")
@click.option("--dali-backend", type=FOLDER, help="Triton's, for baseline C.")
@click.option(
    "--case",
    "names",
    type=click.Choice([*GROUPS, *CASES]),
    multiple=True,
    default=list(CASES),
    help="All, by default. `goals` stands for those that have a goal.",
)
@rig_options
def main(
    data: Path,
    tensorrt_backend: Path | None,
    dali_backend: Path | None,
    names: list[str],
    seconds: float,
    repeats: int,
    device: str,
    out: Path,
) -> None:
    """Measure detectd beside the baselines. DATA is the folder of test models and images.

    The figures go to stdout as they come, and the servers' logs to stderr.
    """
    chosen = {case: CASES[case] for name in names for case in GROUPS.get(name, [name])}
    folders = {"tensorrt": tensorrt_backend, "dali": dali_backend}
    with recording(out / "serving.json", ROWS) as figures:
        if device == "gpu":
            building.build(data, chosen.values(), figures.failures)
        rig = Rig(Material(data), figures, device, seconds, repeats)
        cases = Cases(rig, Contenders(rig, {name: path for name, path in folders.items() if path}))
        for case in chosen:
            with figures.surviving(case):
                getattr(cases, case)()


if __name__ == "__main__":
    main()
