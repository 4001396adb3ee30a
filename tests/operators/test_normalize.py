import numpy as np
import pytest

from detectd_runtime.operators.normalize import normalize
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import normal


@pytest.mark.parametrize("scales", [1, 6])
@pytest.mark.parametrize("across_spatial", [0, 1])
def test_agrees_with_torch(across_spatial, scales):
    torch = pytest.importorskip("torch")
    features, weights = normal(0, 2, 6, 5, 7), normal(1, scales)
    axes = (1, 2, 3) if across_spatial else 1
    expected = torch.nn.functional.normalize(torch.from_numpy(features), dim=axes).numpy()
    (found,) = normalize(features, weights, across_spatial=across_spatial)
    np.testing.assert_allclose(found, expected * weights[:, None, None], 1e-5)


def test_half_precision_does_not_overflow_and_zero_stays_zero():
    features = np.float16([[[[3000, 0]], [[4000, 0]]]])
    (found,) = normalize(features, np.float32([10]))
    np.testing.assert_array_equal(found, np.float16([[[[6, 0]], [[8, 0]]]]), strict=True)


def maps(channels, height, width, scales):
    return lambda _, batch: [normal(0, batch, channels, height, width), normal(1, scales)]


class TestKernel(Checks):
    operator = "DetectdNormalize"
    cases = (
        Case("ssd", {}, maps(512, 6, 6, 512)),
        Case("deep", {"epsilon": 0.5}, maps(700, 2, 8, 1)),
        Case("shallow", {}, maps(3, 48, 50, 3)),
        Case("odd", {}, maps(70, 5, 7, 70)),
        Case("image", {"across_spatial": 1}, maps(20, 32, 32, 20)),
        Case("many-parts", {"across_spatial": 1}, maps(9, 175, 173, 9)),
        Case("odd-image", {"across_spatial": 1}, maps(5, 5, 7, 1)),
    )
