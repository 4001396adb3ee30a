"""The models on disk: a Triton model repository that changes only by renames."""

import fcntl
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import onnx
from filelock import FileLock

from detectd_models import triton_config
from detectd_models.errors import ModelError
from detectd_runtime.manifest import Manifest

log = logging.getLogger(__name__)

CONFIG, GRAPH, FINGERPRINT = "config.pbtxt", "graph.onnx", "source.sha256"
_MODEL_PY = b"from detectd_runtime.triton_model import TritonPythonModel  # noqa: F401\n"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


class Entry(NamedTuple):
    """A model's current version. `folder` holds that version's files."""

    name: str
    version: int
    manifest: Manifest
    folder: Path

    @property
    def fingerprint(self) -> str | None:
        """The digest of the source and options that it was imported from."""
        path = self.folder / FINGERPRINT
        return path.read_text() if path.is_file() else None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep `Repository.add` from deleting this version, however many follow it."""
        with _locked(self.folder, fcntl.LOCK_SH):
            yield


class Repository:
    """Reading takes no lock and writes nothing. Other people's models are left alone."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def models(self) -> list[Entry]:
        """Return our models by name. One that this release cannot use is logged and left out."""
        entries = []
        for config in sorted(self.path.glob(f"*/{CONFIG}")):
            try:
                if _NAME.fullmatch(name := config.parent.name) and (entry := self.get(name)):
                    entries.append(entry)
            except ModelError as error:
                log.warning("%s", error.message)
        return entries

    def get(self, name: str) -> Entry | None:
        """Return a model, or None if there is none, or only an entry that awaits its weights."""
        if not (stored := self._stored(name)):
            return None
        version, text = stored
        folder = self.path / name / str(version)
        entry = Entry(name, version, triton_config.parse_manifest(name, text), folder)
        return entry if (folder / GRAPH).is_file() else None

    def add(self, name: str, model: onnx.ModelProto, manifest: Manifest, fingerprint: str) -> Entry:
        """Store a new version, keep the one before it and any that is held, and delete others."""
        home = self._home(name)
        with self._staging() as staging:
            if home.exists() and not self._stored(name):
                raise ModelError(f"{home} is not a detectd model; choose another --name")
            current = self.get(name)
            if current and current.fingerprint == fingerprint:
                return current
            version = current.version + 1 if current else 1
            config = triton_config.to_text(triton_config.configuration(name, version, manifest))
            staged = staging / "new"
            files = {
                "model.py": _MODEL_PY,
                "manifest.json": f"{manifest.model_dump_json(indent=2)}\n".encode(),
                GRAPH: model.SerializeToString(),
                FINGERPRINT: fingerprint.encode(),
            }
            _write(staged / str(version), files)
            _write(staged, {CONFIG: config.encode()})
            if current:
                for old in list(home.iterdir()):
                    if old.name.isdigit() and old != current.folder:
                        with _locked(old, fcntl.LOCK_EX) as free:
                            if free:
                                old.rename(staging / old.name)
                _move(staged / str(version), home / str(version))
                _move(staged / CONFIG, home / CONFIG)  # From here on, the new version is the model.
            else:
                if home.exists():
                    home.rename(staging / "old")
                _move(staged, home)
        return Entry(name, version, manifest, home / str(version))

    def remove(self, name: str) -> None:
        if not self._stored(name):
            names = ", ".join(entry.name for entry in self.models()) or "none"
            raise ModelError(f"There is no model {name} in {self.path}; it has {names}")
        with self._staging() as staging:
            self._home(name).rename(staging / "old")

    def _home(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise ModelError(
                f"{name!r} cannot be a model's name: start with a letter or digit, and use up to"
                " 100 letters, digits, dots, hyphens and underscores"
            )
        return self.path / name

    def _stored(self, name: str) -> tuple[int, str] | None:
        try:
            return triton_config.from_text((self._home(name) / CONFIG).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ModelError(f"Cannot read model {name}: {error}") from error

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        """Lock the repository, and lend an empty folder from which files can be renamed into it.

        Triton takes every folder in the repository for a model, hidden ones too. So this one lies
        beside it, unless the repository is a mount of its own or its parent is not writable.
        """
        lock = self.path / ".lock"
        beside, inside = self.path.parent / f".{self.path.name}.staging", self.path / ".staging"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(lock):
                _delete(beside, inside)  # A killed writer leaves these.
                try:
                    yield beside if _can_link(lock, beside) else _made(inside)
                finally:
                    _delete(beside, inside)
        except OSError as error:
            raise ModelError(f"Cannot change the repository {self.path}: {error}") from error


@contextmanager
def _locked(folder: Path, kind: int) -> Iterator[bool]:
    """Yield False if another lock is in the way. Some file systems, such as NFS, keep none."""
    with ExitStack() as stack:
        try:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except OSError as error:
            free = not isinstance(error, BlockingIOError)
        else:
            free = True
        yield free


def _can_link(file: Path, folder: Path) -> bool:
    """Make the folder and link the file into it, which fails wherever a rename would."""
    with suppress(OSError):
        os.link(file, _made(folder) / file.name)
        return True
    return False


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _delete(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (_made(folder) / name).write_bytes(content)
        _sync(folder / name)
    _sync(folder)


def _move(source: Path, target: Path) -> None:
    source.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
