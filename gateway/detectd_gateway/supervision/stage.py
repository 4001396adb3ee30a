"""The repository that our Triton sees: only our models, set up for this machine's device."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from detectd_gateway.supervision.children import Children
from detectd_models import triton_config
from detectd_models.repository import CONFIG, Entry
from detectd_runtime.device import Choice

Runner = Literal["python", "plan"]

# While one instance has the GPU, the others copy their next batch in and their last one out.
INSTANCES_PER_GPU = 3


class BuildFailed(Exception):
    """A model's engine could not be built. The builder has said why."""


class Wanted(NamedTuple):
    """A version in the repository. Removing a model and adding it again reuses the number."""

    entry: Entry
    fingerprint: str | None


class Stage:
    def __init__(self, children: Children, device: Choice, runner: Runner) -> None:
        self.folder = children.folder / "models"
        self.folder.mkdir()
        self._children, self._device, self._runner = children, device, runner
        self._plans = children.folder / "plans"

    def instances(self, entry: Entry) -> int:
        return entry.manifest.instances or max(1, INSTANCES_PER_GPU * self._device.gpus)

    async def build(self, entry: Entry) -> None:
        """Make sure of the engine, in a process whose CUDA context ends with it."""
        if self._device.device == "cpu":
            return
        command = ["-m", "detectd_gateway.supervision.builder", str(entry.folder)]
        if self._runner == "plan":
            command.append(str(self._plan(entry)))
        process = await self._children.spawn(sys.executable, *command, stdout=subprocess.DEVNULL)
        try:
            if await process.wait():
                raise BuildFailed("its TensorRT engine could not be built")
        finally:
            await self._children.end(process)

    def put(self, entry: Entry) -> None:
        home = self.folder / entry.name
        home.mkdir(exist_ok=True)
        for old in home.iterdir():
            old.unlink()
        if self._runner == "plan":
            files = self._plan(entry) / str(entry.version)
            shutil.copy(self._plan(entry) / CONFIG, home)
        else:
            files = entry.folder
            config = triton_config.configuration(
                entry.name, entry.version, entry.manifest, self.instances(entry)
            )
            (home / CONFIG).write_text(triton_config.to_text(config))
        (home / str(entry.version)).symlink_to(files)

    def remove(self, name: str) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def _plan(self, entry: Entry) -> Path:
        return self._plans / str(entry.version) / entry.name
