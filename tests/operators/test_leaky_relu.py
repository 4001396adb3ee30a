import numpy as np
import pytest

from detectd_runtime.operators.leaky_relu import leaky_relu
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.regions import normal


@pytest.mark.parametrize("slope", [0.1, 2.5, -1.0])
def test_agrees_with_torch(slope):
    torch = pytest.importorskip("torch")
    features = normal(0, 3, 5, 7)
    features[0, 0, :3] = [np.nan, np.inf, -np.inf]
    expected = torch.nn.functional.leaky_relu(torch.from_numpy(features), slope)
    np.testing.assert_array_equal(leaky_relu(features, slope=slope)[0], expected.numpy())


class TestKernel(Checks):
    operator = "DetectdLeakyRelu"
    cases = (
        Case("map", {"slope": 0.1}, lambda _, batch: [normal(0, batch, 8, 30, 30)]),
        Case("odd", {"slope": -2.5}, lambda _, batch: [normal(0, batch, 1001)]),
    )
