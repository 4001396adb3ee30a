"""NVIDIA's port of the L2 normalisation in Caffe's SSD."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from detectd_models.migration.splice import Plugin, Splice


class Normalize(Plugin):
    inputs, outputs = (1,), 1

    weights: Annotated[list[float], Field(min_length=1)]
    nbWeights: Literal[1] = 1
    acrossSpatial: bool
    channelShared: bool
    eps: NonNegativeFloat

    def replace(self, splice: Splice, *inputs: str) -> None:
        if self.channelShared and len(self.weights) != 1:
            raise ValueError(f"channelShared takes one weight, not {len(self.weights)}")
        kind = splice.float_type(inputs[0])
        (normalized,) = splice.custom(
            "Normalize",
            [inputs[0], np.array(self.weights)],
            [kind],
            across_spatial=int(self.acrossSpatial),
            epsilon=self.eps,
        )
        splice.give((normalized, kind))
