import numpy as np
import pytest

from tests.operators.cases import Case
from tests.operators.checks import Checks
from tests.operators.py_faster_rcnn import nvidia_and_ours
from tests.operators.regions import assert_attributes_of_parts


def small(batch):
    return nvidia_and_ours(batch, 40, 12, 16, top_k=400, most=40)


class TestKernel(Checks):
    operator = "DetectdPooledProposals"
    cases = (Case("caffe", small(1)[1][1], lambda _, batch: small(batch)[1][2], atol=1e-3),)

    def test_the_table_has_the_twins_attributes(self, row, library):
        assert_attributes_of_parts(row, library, "DetectdProposals", "DetectdRoiPool")


@pytest.mark.gpu
def test_agrees_with_nvidia(engines):
    """On one image, since RPROI_TRT fails on a batch in an ONNX graph."""
    theirs, ours = (engines.plugin_work(*plugin).run() for plugin in small(1))
    rois, count, _, pooled = ours
    assert (count == 40).all()
    np.testing.assert_allclose(rois, theirs[0][:, 0], atol=2e-3)
    # NVIDIA's multiplies by a rounded 1/7, so its last bins can take a cell beyond the region.
    np.testing.assert_array_equal(pooled[..., :-1, :-1], theirs[1][..., :-1, :-1])
    assert (pooled <= theirs[1]).all()
