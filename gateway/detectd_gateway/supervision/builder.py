"""A process that builds one version's engine. Given a second folder, it writes the plan there."""

import sys
from pathlib import Path

from detectd_gateway import plans
from detectd_runtime.gpu import engines


def main(version_folder: Path, plan_home: Path | None = None) -> None:
    engine = engines.ensure(version_folder)
    if plan_home:
        plans.write(version_folder, engine, plan_home)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
