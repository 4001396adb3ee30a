"""What `detectd detect` prints for each image or frame."""

import json
import sys
from pathlib import Path

from tqdm import tqdm

from detectd.detections import Detections


def printable(text: str) -> str:
    """Escape what would move a terminal's cursor, in a label or a file's name."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Listing:
    """Results go to standard output, as a table or JSON lines, and failures to standard error."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.failed: set[Path] = set()

    def result(self, path: Path, found: Detections, **place: float) -> None:
        if self._as_json:
            _print(json.dumps({"file": str(path), **place, **found.to_dict()}))
            return
        lines = [f"{_title(path, place)}: {len(found) or 'nothing'} found"]
        if found:
            labels = [printable(label) for label in found.labels]
            width = max(map(len, ["label", *labels]))
            lines.append(f"  {'label':{width}}  score      x1      y1      x2      y2")
            for label, score, box in zip(labels, found.scores, found.boxes, strict=True):
                lines.append(f"  {label:{width}}  {score:.3f}" + "".join(f"{v:8.1f}" for v in box))
        _print("\n".join(lines))

    def failure(self, path: Path, cause: object, **place: float) -> None:
        self.failed.add(path)
        self.remark(path, cause, **place)
        if self._as_json:
            _print(json.dumps({"file": str(path), **place, "error": {"detail": str(cause)}}))

    def remark(self, path: Path, text: object, **place: float) -> None:
        tqdm.write(f"{_title(path, place)}: {printable(str(text))}", sys.stderr)


def _title(path: Path, place: dict[str, float]) -> str:
    frame = f", frame {place['frame']} at {place['time']:.2f} s" if place else ""
    return printable(str(path)) + frame


def _print(text: str) -> None:
    tqdm.write(text)
    sys.stdout.flush()
