"""What a caller may ask for, whichever door it uses."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from detectd_gateway.errors import BadOption
from detectd_runtime.manifest import Fraction, Manifest
from detectd_runtime.wire import Options

MAX_DETECTIONS = 10_000
MIN_TILE = 32

Fields = TypeVar("Fields", bound=BaseModel)


class Query(BaseModel):
    """An option left as None takes the model's default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    confidence: Fraction | None = Field(
        default=None, description="Keep detections that score over this."
    )
    iou: Fraction | None = Field(
        default=None, description="Drop a box that overlaps a better one by more than this."
    )
    max_detections: Annotated[int, Field(ge=1, le=MAX_DETECTIONS)] | None = Field(
        default=None,
        description="Keep at most this many. Only `tile` can pass the model's own ceiling.",
    )
    classes: tuple[str, ...] = Field(default=(), description="Labels or class ids to look for.")
    agnostic: bool | None = Field(
        default=None, description="Let a box suppress those of other classes."
    )
    multi_label: bool | None = Field(
        default=None, description="Consider every class of a box, not only its best."
    )
    masks: Literal["none", "rle", "polygon"] = Field(
        default="none", description="The form of masks."
    )
    tile: Annotated[int, Field(ge=0, lt=2**31)] | Literal["true", "false"] = Field(
        default=0,
        description="Also look at overlapping tiles with this side, in pixels. "
        "`true` takes the model's input size.",
    )

    def tile_side(self, manifest: Manifest) -> int:
        """Return 0 for no tiles."""
        if isinstance(self.tile, str):
            return max(manifest.width, manifest.height) if self.tile == "true" else 0
        if 0 < self.tile < MIN_TILE:
            raise BadOption(f"tile: a tile's side is at least {MIN_TILE} pixels")
        return self.tile

    def resolve(self, manifest: Manifest) -> Options:
        """Return the options for each image or tile that goes to this model."""
        defaults, ceiling = manifest.defaults, manifest.max_detections
        wanted = self.max_detections or ceiling
        if wanted > ceiling and not self.tile_side(manifest):
            raise BadOption(f"max_detections: this model gives at most {ceiling}")
        if self.masks != "none" and manifest.masks is None:
            raise BadOption("masks: this model gives boxes only")
        return Options(
            defaults.confidence if self.confidence is None else self.confidence,
            defaults.iou if self.iou is None else self.iou,
            min(wanted, ceiling),
            defaults.agnostic if self.agnostic is None else self.agnostic,
            defaults.multi_label if self.multi_label is None else self.multi_label,
            self.masks != "none",
            _class_ids(manifest.labels, self.classes) if self.classes else None,
        )


def validate(kind: type[Fields], values: Mapping[str, object]) -> Fields:
    """Check a caller's values against a model, and name the first one that is wrong."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name, reason = str(first["loc"][0])[:80], first["msg"]
        if first["type"] == "extra_forbidden":
            reason = f"no such option; the options are {', '.join(kind.model_fields)}"
        raise BadOption(f"{name}: {reason}") from None


@lru_cache(maxsize=32)
def _ids_by_name(labels: tuple[str, ...]) -> dict[str, list[int]]:
    """A label as spelt comes first, then a label in another case, then an id."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        exact.setdefault(label, []).append(index)
        folded.setdefault(label.casefold(), []).append(index)
    return {str(index): [index] for index in range(len(labels))} | folded | exact


def _class_ids(labels: tuple[str, ...], names: tuple[str, ...]) -> frozenset[int]:
    known = _ids_by_name(labels)
    ids: list[int] = []
    for name in set(names):
        found = known.get(name) or known.get(name.strip().casefold())
        if found is None:
            some = ", ".join(labels[:100]) + (", ..." if len(labels) > 100 else "")
            raise BadOption(
                f"classes: this model has no class {name[:80]!r}; "
                f"it has ids 0 to {len(labels) - 1}, named {some}"
            )
        ids += found
    return frozenset(ids)
