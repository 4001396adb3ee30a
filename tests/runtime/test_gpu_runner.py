"""The GPU runner and the engine cache, against the CPU runner."""

import os
from concurrent.futures import wait

import numpy as np
import pytest

from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.wire import Options, Status, unpack_results
from tests.memory import gpu_mib
from tests.runtime import jpegs, toy
from tests.runtime.batches import BAD_CELLS, call_of, jpeg_item, pixel_item

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    from detectd_runtime import libraries
    from detectd_runtime.gpu import engine_cache

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DETECTD_PLUGINS", str(libraries.folder()))
        patch.setenv("DETECTD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DETECTD_OPTIMIZATION_LEVEL", "0")
        yield engine_cache


@pytest.fixture(
    scope="module", params=[{}, {"masks": True}, {"points": True}], ids=["boxes", "masks", "points"]
)
def runners(request, engines, tmp_path_factory):
    from detectd_runtime.gpu.runner import GpuRunner

    entry = toy.stored(tmp_path_factory.mktemp("toy"), **request.param)
    gpu = GpuRunner(engines.ensure(entry.folder).path.read_bytes(), entry.manifest)
    return entry.manifest, gpu, CpuRunner(entry.folder, entry.manifest)


def run(runner, manifest, items):
    (reply,) = runner.submit([call_of(manifest, items)]).result()
    return unpack_results(manifest, items, reply)


@pytest.mark.parametrize("count", [1, 3, 32, 75])
def test_each_image_gets_its_own_detections(runners, count):
    manifest, gpu, cpu = runners
    items = []
    for i in range(count):
        confidence = 1 if i % 7 == 1 else 0.3 + 0.1 * (i % 4)
        classes = frozenset({1, 5, 33, 39}) if i % 5 == 4 else None
        options = Options(confidence, 0.5 + 0.1 * (i % 5), 1 + i % 6, i % 2, i % 3, i % 4 < 3)
        picture = jpegs.picture(i, 40 + i, 90 - i)
        items.append(pixel_item(manifest, picture, options._replace(classes=classes)))
    if count > 3:
        items[9] = items[9]._replace(data=b"")
    expected = run(cpu, manifest, items)
    assert sum(len(found.detections) for found in expected) >= count
    for ours, theirs in zip(run(gpu, manifest, items), expected, strict=True):
        assert ours.status == theirs.status
        np.testing.assert_allclose(ours.detections, theirs.detections, atol=1e-2)
        assert ours.fields.keys() == theirs.fields.keys()
        for kind, values in ours.fields.items():
            for own, reference in zip(values, theirs.fields[kind], strict=True):
                np.testing.assert_allclose(own, reference, rtol=1e-2, atol=5e-2)


def test_a_damaged_jpeg_gets_no_boxes_and_spares_its_batch(runners):
    manifest, gpu, _ = runners
    file = jpegs.encode(jpegs.picture(0, 333, 251))
    good = jpeg_item(manifest, file, 333, 251)
    bad = [good._replace(data=short) for short in jpegs.shortened(file)]
    (alone,) = run(gpu, manifest, [good])
    first, *damaged, last = run(gpu, manifest, [good, *bad, good])
    assert {(found.status, len(found.detections)) for found in damaged} == {(Status.SEND_PIXELS, 0)}
    assert len(alone.detections) > 0
    for found in (first, last):
        np.testing.assert_allclose(found.detections, alone.detections, atol=1e-2)


def test_batches_that_run_at_once_keep_their_own_detections(runners):
    manifest, gpu, _ = runners
    batches = []
    for seed in range(12):
        options = Options(0.3, 0.5, 1 + seed, masks=seed % 3 > 0)
        sizes = [(100 + seed, 80 + i) for i in range(1 + 3 * seed)]
        files = [jpegs.encode(jpegs.picture(sum(size), *size)) for size in sizes]
        files[-1] = files[-1][:-200] + jpegs.END if seed % 2 else files[-1]
        items = [jpeg_item(manifest, f, *s, options) for f, s in zip(files, sizes, strict=True)]
        batches.append(call_of(manifest, [*items, pixel_item(manifest, jpegs.picture(seed, 9, 9))]))

    alone = [gpu.submit([call]).result() for call in batches]
    assert len({reply for (reply,) in alone}) == len(batches)
    together = [gpu.submit([call]) for call in batches * 50]
    assert [replies.result() for replies in together] == alone * 50


def test_calls_in_one_batch_get_their_own_replies(runners):
    """The calls are more than the engine takes at once, and some have no rows, or a bad one."""
    manifest, gpu, cpu = runners
    item = pixel_item(manifest, jpegs.picture(0, 40, 30))
    items = [item._replace(options=Options(0.3, 0.9, 2 + i, masks=i != 1)) for i in range(3)]
    calls = [call_of(manifest, []), *(call_of(manifest, items) for _ in BAD_CELLS)]
    for index, (call, (field, value)) in enumerate(zip(calls[1:], BAD_CELLS, strict=True)):
        call.table[field][2] = value
        call.table["settings"][:2, 0] += index
    ours, theirs = (runner.submit(calls).result() for runner in (gpu, cpu))
    assert ours[0] == b""
    for reply, expected in zip(ours[1:], theirs[1:], strict=True):
        assert reply[:24] == expected[:24]
        assert unpack_results(manifest, items, reply)[2].status == Status.BAD_ROW
        values = [np.frombuffer(each[24:], np.float32) for each in (reply, expected)]
        np.testing.assert_allclose(*values, rtol=1e-2, atol=5e-2)


def test_a_first_burst_takes_no_more_gpu_memory(engines, tmp_path):
    from detectd_runtime.gpu.runner import GpuRunner

    entry = toy.stored(tmp_path, side=416)
    gpu = GpuRunner(engines.ensure(entry.folder).path.read_bytes(), entry.manifest)
    files = [jpegs.encode(jpegs.picture(seed, 400, 300)) for seed in range(32)]
    batch = call_of(entry.manifest, [jpeg_item(entry.manifest, f, 400, 300) for f in files])
    before = gpu_mib([os.getpid()])
    wait([gpu.submit([batch]) for _ in range(100)])
    assert gpu_mib([os.getpid()]) - before < 8


def test_an_engine_is_built_once(engines, tmp_path, capsys):
    folder = toy.stored(tmp_path, precision="fp16", max_batch=2).folder
    plan = engines.ensure(folder)
    assert plan.precision == "fp16"
    assert "building its fp16 engine" in capsys.readouterr().err
    assert engines.ensure(folder) == plan
    assert capsys.readouterr().err == ""


def test_a_model_that_overflows_fp16_runs_in_fp32(engines, tmp_path, capsys):
    folder = toy.stored(
        tmp_path, precision="fp16", max_batch=8, side=256, width=256, gain=1e6
    ).folder
    assert engines.ensure(folder).precision == "fp32"
    assert "using FP32" in capsys.readouterr().err


def test_an_engine_that_mixes_up_its_batch_is_refused(engines, tmp_path):
    with pytest.raises(engines.EngineError, match="does not give the scores"):
        engines.ensure(toy.stored(tmp_path, max_batch=4, leak=20.0).folder)


def test_a_build_that_runs_out_of_memory_halves_its_batch(engines, tmp_path, capsys):
    """It fills the GPU, so run it alone."""
    from cuda.bindings import driver

    from detectd_runtime.gpu import cuda
    from detectd_runtime.gpu.engine import Engine

    cuda.use()
    free, _ = cuda.check(driver.cuMemGetInfo())
    ballast = cuda.DeviceBuffer(free - (4 << 30))
    plan = engines.ensure(toy.stored(tmp_path, side=1024, max_batch=256).folder)
    del ballast
    assert "halving the batch to 128" in capsys.readouterr().err
    assert Engine(plan.path.read_bytes(), cuda.Stream(), [1]).max_batch <= 128
