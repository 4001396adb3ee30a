"""Darknet's .cfg files."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from detectd_models.errors import ModelError
from detectd_models.text import read_text

MAX_LAYERS = 2000

_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool"}
_INTEGER = re.compile(r"[-+]?[0-9]{1,9}(?:\.0*)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?0*[0-9])?")


@dataclass
class Section:
    """A [section] and its settings. Whatever is wrong with one is reported with its line."""

    path: Path
    line: int
    kind: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)

    def error(self, message: str, key: str = "") -> ModelError:
        line = self.lines.get(key, self.line)
        return ModelError(f"{self.path}, line {line}: [{self.kind}] {message}")

    def integer(self, key: str, default: int | None, low: int = 1, high: int = 1 << 20) -> int:
        if key not in self.values and default is not None:
            return default
        found = self.integers(key)
        if len(found) != 1 or not low <= found[0] <= high:
            raise self.error(f"{key} must be one number from {low} to {high}", key)
        return found[0]

    def flag(self, key: str) -> bool:
        return self.integer(key, 0, low=0) > 0

    def number(self, key: str, default: float) -> float:
        found = self.numbers(key) if key in self.values else [default]
        if len(found) != 1:
            raise self.error(f"{key} must be one number", key)
        return found[0]

    def integers(self, key: str) -> list[int]:
        return [int(float(part)) for part in self._parts(key, _INTEGER, "whole number")]

    def numbers(self, key: str) -> list[float]:
        return [float(part) for part in self._parts(key, _NUMBER, "number")]

    def refuse(self, *keys: str) -> None:
        """Raise if one of these is switched on, since it would change the result."""
        for key in keys:
            if self.values.get(key, "0").lower() not in ("0", "none"):
                raise self.error(f"{key} is not supported", key)

    def _parts(self, key: str, form: re.Pattern[str], noun: str) -> list[str]:
        if key not in self.values:
            raise self.error(f"needs {key}")
        parts = self.values[key].rstrip(",").split(",")
        for part in parts:
            if not form.fullmatch(part):
                raise self.error(f"{key} holds {part[:40]!r}, which is not a usable {noun}", key)
        return parts


def parse(path: Path) -> list[Section]:
    """Return a cfg's [net] section, and then its layers."""
    sections: list[Section] = []
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line = "".join(re.split("[#;]", raw, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if header := re.fullmatch(r"\[(\w{1,40})\]", line.lower()):
            sections.append(Section(path, number, _ALIASES.get(header[1], header[1])))
            if len(sections) > MAX_LAYERS + 1:
                raise sections[-1].error(f"is past the limit of {MAX_LAYERS} layers")
        elif equals and sections:
            # As in Darknet, the first of two settings counts.
            sections[-1].values.setdefault(key.lower(), value)
            sections[-1].lines.setdefault(key.lower(), number)
        elif line:
            expected = "a [section] or key=value" if sections else "[net]"
            raise ModelError(
                f"{path}, line {number}: expected {expected}, not {raw.strip()[:40]!r}"
            )
    if not sections or sections[0].kind != "net":
        raise ModelError(f"{path} is not a Darknet cfg: it does not start with [net]")
    return sections
