"""Tables as any client of Triton might write them."""

import pytest

from detectd_runtime.batch import Batch
from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.wire import Options, Status, unpack_found
from tests.runtime import jpegs, toy
from tests.runtime.batches import BAD_CELLS, call_of, jpeg_item, pixel_item


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    entry = toy.stored(tmp_path_factory.mktemp("toy"), masks=True)
    return entry.manifest, CpuRunner(entry.folder, entry.manifest)


@pytest.mark.parametrize(("field", "value"), BAD_CELLS)
def test_a_row_that_points_outside_is_refused(model, field, value):
    manifest, _ = model
    call = call_of(manifest, [pixel_item(manifest, jpegs.picture(0, 40, 30))] * 2)
    call.table[field][0] = value
    assert Batch.gather(manifest, [call]).valid == [False, True]


def test_requests_in_one_batch_get_what_they_get_alone(model):
    manifest, runner = model
    a, b, c = (
        pixel_item(manifest, jpegs.picture(i, 40, 30), Options(0.3, 0.9, 2 + i, masks=i != 1))
        for i in range(3)
    )
    requests = [[a, b], [jpeg_item(manifest, b"file", 4, 4)], [a._replace(data=b""), c]]
    calls = [call_of(manifest, items) for items in requests]
    replies = runner.submit(calls).result()
    assert replies == [runner.submit([call]).result()[0] for call in calls]
    found = [
        f for pair in zip(requests, replies, strict=True) for f in unpack_found(manifest, *pair)
    ]
    assert [(each.status, len(each.detections), len(each.masks)) for each in found] == [
        (Status.OK, 2, 2),
        (Status.OK, 3, 0),
        (Status.SEND_PIXELS, 0, 0),
        (Status.BAD_ROW, 0, 0),
        (Status.OK, 4, 4),
    ]
