import numpy as np
import pytest

from detectd_runtime.operators.reorg import reorg
from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.darknet_layer import run_layer


def features(*shape):
    return lambda rng, batch: [rng.standard_normal((batch, *shape), np.float32)]


class TestKernel(Checks):
    operator = "DetectdReorg"
    cases = (
        Case("yolov2", {}, features(16, 26, 26)),
        Case("oblong", {"stride": 2}, features(4, 6, 10)),
        Case("by-three", {"stride": 3}, features(18, 6, 9)),
    )


@pytest.mark.parametrize("case", TestKernel.cases, ids=lambda case: case.name)
def test_agrees_with_opencv(case):
    (source,) = case.make(np.random.default_rng(0), 2)
    expected = run_layer(f"[reorg]\nstride={case.attributes.get('stride', 2)}", source)
    np.testing.assert_array_equal(reorg(source, **case.attributes)[0], expected)


@pytest.mark.gpu
def test_agrees_with_nvidia(engines):
    inputs = features(64, 26, 26)(np.random.default_rng(0), 3)
    ours, theirs = (
        engines.plugin_work(name, {"stride": 2}, inputs, ["float32"]).run()[0]
        for name in ("DetectdReorg", "Reorg_TRT")
    )
    np.testing.assert_array_equal(ours, theirs)
