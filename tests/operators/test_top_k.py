import numpy as np
import pytest

from detectd_runtime.operators.top_k import top_k
from tests.operators.cases import Case
from tests.operators.checks import Checks


def case(name, shape, levels, **attributes):
    """Scores take `levels` values between -1 and 1, so few levels give many ties."""

    def make(rng, batch):
        scores = np.round(rng.uniform(-1, 1, (batch, *shape)) * levels) / levels
        thresholds = np.resize([[-0.5, 0], [1, 0], [0.9, 0], [-np.inf, 0]], (batch, 2))
        return [scores.astype(np.float32), thresholds.astype(np.float32)]

    return Case(name, attributes, make, rtol=0, atol=0)


class TestKernel(Checks):
    operator = "DetectdTopK"
    cases = (
        case("image", (300, 80), 10**6, k=300),
        case("image-long-list", (1001, 7), 3, k=4000),
        case("image-many-rows", (70001, 1), 50, k=1500),
        case("image-best", (40, 80), 2, k=1),
        case("class", (1500, 2), 1, k=1200, per_class=1),
        case("class-short", (5, 3), 100, k=8, per_class=1),
    )


@pytest.mark.parametrize("example", TestKernel.cases, ids=lambda example: example.name)
def test_agrees_with_a_stable_sort(example):
    scores, thresholds = example.make(np.random.default_rng(0), 4)
    scores[0, 0] = np.nan
    count, best, indices = top_k(scores, thresholds, **example.attributes)
    per_class = example.attributes.get("per_class")
    for image, group in np.ndindex(count.shape):
        values = scores[image, :, group] if per_class else scores[image].ravel()
        order = np.argsort(-values, kind="stable")
        order = order[values[order] > thresholds[image, 0]][: example.attributes["k"]]
        padding = (0, example.attributes["k"] - len(order))
        assert count[image, group] == len(order)
        np.testing.assert_array_equal(indices[image, group], np.pad(order, padding))
        np.testing.assert_array_equal(best[image, group], np.pad(values[order], padding))
