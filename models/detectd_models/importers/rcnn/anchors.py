"""The anchors of an R-CNN, which its checkpoint does not record."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from detectd_models.errors import ModelError
from detectd_models.text import read_record

LEVELS = 5

Values = Annotated[list[Annotated[float, Field(gt=0, le=16384)]], Field(min_length=1)]
PerLevel = Annotated[list[Values], Field(min_length=LEVELS, max_length=LEVELS)]


class Anchors(BaseModel):
    """The arguments of torchvision's `AnchorGenerator`, with its R-CNNs' defaults."""

    model_config = ConfigDict(extra="forbid")

    sizes: PerLevel = [[32], [64], [128], [256], [512]]
    aspect_ratios: PerLevel = [[0.5, 1, 2]] * LEVELS

    def levels(self) -> list[tuple[list[float], list[float]]]:
        return list(zip(self.sizes, self.aspect_ratios, strict=True))

    def corners(self) -> list[float]:
        """Return x1, y1, x2, y2 of each anchor of each level's first cell."""
        values: list[float] = []
        for sizes, ratios in self.levels():
            tall = np.sqrt(np.array(ratios, np.float32))[:, None, None]
            sides = np.concatenate([1 / tall, tall], 2) * np.array(sizes, np.float32)[:, None]
            values += (np.concatenate([-sides, sides], 2) / 2).round().ravel().tolist()
        return values


def choose(file: Path | None, count: int) -> Anchors:
    """Return the user's anchors or the defaults, for a network that has `count` in each cell."""
    anchors = read_record(file, Anchors) if file else Anchors()
    for sizes, ratios in anchors.levels():
        if len(sizes) * len(ratios) != count:
            raise ModelError(
                f"The model has {count} anchors in each cell, not {len(sizes) * len(ratios)}; give"
                " --priors a JSON file with the `sizes` and `aspect_ratios` of its AnchorGenerator"
            )
    return anchors
