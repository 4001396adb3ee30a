"""What a model's graph does not say about itself."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 1

Side = Annotated[int, Field(ge=1, le=16384)]
Level = Annotated[int, Field(ge=0, le=255)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Resize = Literal["stretch", "letterbox", "top-left"]
Precision = Literal["fp16", "fp32"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Defaults(Record):
    """The options of a request that sets none. An `iou` of 1 suppresses nothing."""

    confidence: Fraction = 0.25
    iou: Fraction = 0.45
    agnostic: bool = False
    multi_label: bool = False


class MaskPlanes(Record):
    """The graph's `masks` output, one plane for each detection.

    An `input` plane covers the whole network input and holds logits. A `box` plane covers its
    detection's box and holds probabilities.
    """

    frame: Literal["input", "box"]
    width: Side
    height: Side


class Manifest(Record):
    """Stored beside each graph, and carried in the model's Triton configuration."""

    format: int = FORMAT
    family: str
    labels: Annotated[tuple[str, ...], Field(min_length=1)]
    width: Side
    height: Side
    resize: Resize
    padding: tuple[Level, Level, Level] = (114, 114, 114)
    defaults: Defaults = Defaults()
    max_detections: Annotated[int, Field(ge=1)] = 300
    masks: MaskPlanes | None = None
    precision: Precision = "fp16"
    max_batch: Annotated[int, Field(ge=1, le=1024)] = 32
    instances: Annotated[int, Field(ge=1)] | None = None

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Read the manifest of a model's version folder."""
        return cls.model_validate_json((folder / "manifest.json").read_bytes())

    @property
    def filter_words(self) -> int:
        """The number of 32-bit words in one image's class filter."""
        return (len(self.labels) + 31) // 32
