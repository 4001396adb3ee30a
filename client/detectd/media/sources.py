"""Finding the images and videos among a command's arguments."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

IMAGES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"}
IMAGES |= {".png", ".tif", ".tiff", ".webp"}
VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}


class Source(NamedTuple):
    """A file, and its path below the folder that it was found in."""

    path: Path
    name: Path

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEOS


def find(paths: Iterable[Path], skip: Path | None = None) -> list[Source]:
    """Take a file whatever its name, and from a folder every image and video below it.

    The subfolder `skip`, where an earlier run left its pictures, is passed over. So are hidden
    files, such as the `._photo.jpg` that macOS writes.
    """
    found = []
    for path in paths:
        if path.is_dir():
            found += [Source(file, file.relative_to(path)) for file in _walk(path, skip)]
        else:
            found.append(Source(path, Path(path.name)))
    return found


def _walk(top: Path, skip: Path | None) -> Iterator[Path]:
    skipped = skip and skip.resolve()
    unreadable: list[OSError] = []
    for folder, subfolders, names in os.walk(top, onerror=unreadable.append):
        visible = sorted(name for name in subfolders if not name.startswith("."))
        subfolders[:] = [name for name in visible if Path(folder, name).resolve() != skipped]
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in IMAGES | VIDEOS:
                yield Path(folder, name)
    # Reading these fails in its turn, so that they are reported like any bad file.
    yield from (Path(error.filename) for error in unreadable)
