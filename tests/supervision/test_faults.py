"""Processes die under load. With DETECTD_DEVICE=gpu the same tests run on the GPU."""

import re
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import onnx
import psutil
import pytest

from detectd_models.adding import add_source
from detectd_models.options import ImportOptions
from tests import serving
from tests.supervision import traffic

STUB, TRITON, WORKER = "triton_python_backend_stub", "bin/tritonserver", "worker_main"


def recover(server, replies, harm):
    """Do the harm, and wait until `server` has new processes that answer."""
    count, started = len(server.descendants(STUB)), time.monotonic()
    victim = harm()
    serving.wait_for(lambda: victim not in server.descendants())
    serving.wait_for(lambda: len(server.descendants(STUB)) == count)
    serving.wait_for(lambda: traffic.is_ready(server))
    traffic.wait_for_successes(replies, 20)
    print(f"ready again after {time.monotonic() - started:.1f} s:", traffic.statuses(replies))


def kill(server, name):
    victim = server.descendants(name)[0]
    victim.kill()
    return victim


def poison(server, folder):
    victim = server.descendants(STUB)[0]
    (folder / str(victim.pid)).touch()
    return victim


def assert_all_answered(replies):
    assert set(traffic.statuses(replies)) <= {200, 503}
    assert all(reply.retry_after for reply in replies if reply.status == 503)
    labels = {reply.body["detections"][0]["label"] for reply in replies if reply.status == 200}
    assert labels == {"person"}


def test_triton_and_a_stub_killed_under_load(repository, photo):
    with (
        serving.serve(repository=repository.path) as server,
        traffic.running(server, photo) as replies,
    ):
        recover(server, replies, lambda: kill(server, TRITON))
        recover(server, replies, lambda: kill(server, STUB))
    assert_all_answered(replies)


@pytest.mark.slow
def test_one_stub_of_several_killed(source, photo):
    with serving.serve(source, "--instances", 3) as server:
        with traffic.running(server, photo, callers=16) as replies:
            recover(server, replies, lambda: kill(server, STUB))
        assert_all_answered(replies)
        survivors = set(server.descendants(STUB)) - {kill(server, STUB)}
        serving.wait_for(lambda: len(set(server.descendants(STUB)) - survivors) == 3)


@pytest.mark.slow
def test_readiness_falls_with_a_dead_stub_though_nobody_calls(repository, photo):
    with serving.serve(repository=repository.path) as server:
        model = repository.get("m").folder / "model.py"
        model.rename(model.with_suffix(".away"))  # So that it cannot recover yet.
        for stub in server.descendants(STUB):
            stub.kill()
        serving.wait_for(lambda: not traffic.is_ready(server))
        assert traffic.detect(server, photo).status == 503
        model.with_suffix(".away").rename(model)
        serving.wait_for(lambda: traffic.is_ready(server))
        assert traffic.detect(server, photo).status == 200


@pytest.mark.slow
def test_a_stub_that_dies_as_it_starts_does_not_block_its_model_for_good(repository, photo):
    with serving.serve(repository=repository.path) as server:
        program = server.temporary / "backends/python" / STUB
        program.unlink()
        program.symlink_to("/bin/false")
        kill(server, STUB)
        serving.wait_for(lambda: "its process died as it started" in server.log)
        program.unlink()  # The real one is put back at the next load.
        serving.wait_for(lambda: traffic.detect(server, photo).status == 200)


# The first stub to load this is stopped for longer than Triton waits for a heartbeat.
PAUSED = """
import os, pathlib, subprocess
from detectd_runtime import triton_model

class TritonPythonModel(triton_model.TritonPythonModel):
    def initialize(self, args):
        super().initialize(args)
        if not (mark := pathlib.Path(os.environ["PAUSED"])).exists():
            mark.touch()
            script = "kill -STOP {stub}; sleep 3; " + os.environ["THEN"]
            subprocess.run(script.format(stub=os.getpid(), triton=os.getppid()), shell=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("run", [serving.serve, serving.triton])
@pytest.mark.parametrize(
    "then",
    ["kill -CONT {stub}", "true", "kill -KILL {stub}", "kill -KILL {triton}"],
    ids=["it goes on", "it stays idle", "it dies", "Triton dies"],
)
def test_a_pause_during_a_load_does_not_fail_the_start(repository, tmp_path, run, then):
    """What follows a real pause is left to chance, so the last three cases force an outcome."""
    (repository.get("m").folder / "model.py").write_text(PAUSED)
    env = {"PAUSED": str(tmp_path / "paused"), "THEN": then}
    with run("--load-timeout", 3600, repository=repository.path, env=env) as server:
        assert (tmp_path / "paused").exists()
        assert "serving m version 1" in server.log
        assert "cannot be served" not in server.log


# On the GPU a kernel really reads a wild address. On the CPU, this is how that looks from outside.
POISONABLE = """
import ctypes, os, pathlib
from detectd_runtime import libraries, triton_model

def draw_to_a_bad_address():
    from detectd_runtime.gpu.batch_loop import Canvas
    library, loader = ctypes.CDLL(str(libraries.images())), ctypes.c_void_p()
    skipped, taken = ctypes.byref(ctypes.c_int(2)), ctypes.byref(ctypes.c_int())
    library.detectd_loader_open(0, ctypes.byref(loader))
    library.detectd_loader_load(loader, bytes(64), 1, skipped, taken)
    library.detectd_loader_draw(loader, ctypes.byref(Canvas(8, 1, 1)), None)

class TritonPythonModel(triton_model.TritonPythonModel):
    def execute(self, requests):
        if pathlib.Path(os.environ["POISON"], str(os.getpid())).exists():
            if os.environ["DETECTD_DEVICE"] == "cpu":
                raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")
            draw_to_a_bad_address()
        return super().execute(requests)
"""


STICKY = """
import os, pathlib, time
from detectd_runtime import probe, triton_model, watchdog

class Sticky:
    def __init__(self, runner):
        self.runner, self.jpeg_decoder, self.videos = runner, runner.jpeg_decoder, None
        self.close = runner.close

    def submit(self, calls):
        if pathlib.Path(os.environ["POISON"], str(os.getpid())).exists():
            time.sleep(600)
        return self.runner.submit(calls)

class TritonPythonModel(triton_model.TritonPythonModel):
    def initialize(self, args):
        super().initialize(args)
        self._runner = watchdog.Watched(Sticky(self._runner), probe.probe(self._manifest))
"""


@pytest.mark.slow
def test_one_stuck_instance_of_several_is_replaced(repository, source, photo, tmp_path):
    """The others keep the model looking busy, so it is the stuck one that has to notice."""
    entry = add_source(repository, str(source), ImportOptions(name="m", instances=2))
    (entry.folder / "model.py").write_text(STICKY)
    with (
        serving.serve(repository=repository.path, env={"POISON": str(tmp_path)}) as server,
        traffic.running(server, photo, callers=16) as replies,
    ):
        recover(server, replies, lambda: poison(server, tmp_path))
    assert_all_answered(replies)


@pytest.mark.slow
def test_a_stub_with_a_poisoned_context_is_replaced(repository, photo, tmp_path):
    (repository.get("m").folder / "model.py").write_text(POISONABLE)
    with (
        serving.serve(repository=repository.path, env={"POISON": str(tmp_path)}) as server,
        traffic.running(server, photo) as replies,
    ):
        recover(server, replies, lambda: poison(server, tmp_path))
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in server.log
    assert_all_answered(replies)


@pytest.mark.slow
@pytest.mark.parametrize("name", [STUB, TRITON])
def test_a_frozen_process_hangs_no_caller(repository, photo, name):
    def freeze():
        victims = server.descendants(name)
        for victim in victims:
            victim.suspend()
        return victims[0]

    with (
        serving.serve(repository=repository.path) as server,
        traffic.running(server, photo) as replies,
    ):
        recover(server, replies, freeze)
    assert_all_answered(replies)


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_its_memory_released(repository, photo):
    with (
        serving.serve(repository=repository.path) as server,
        traffic.running(server, photo) as replies,
    ):
        (worker,) = server.descendants(WORKER)

        def regions():
            mapped = [m.path for stub in server.descendants(STUB) for m in stub.memory_maps()]
            paths = [*mapped, *map(str, Path("/dev/shm").iterdir())]
            return [path for path in paths if f"-worker-{worker.pid}-" in path]

        assert regions()
        recover(server, replies, lambda: kill(server, WORKER))
        serving.wait_for(lambda: not regions())
    # Each of the four callers loses the one request that the worker held.
    assert sum(reply.status != 200 for reply in replies) <= 4


@pytest.mark.slow
def test_a_frozen_worker_is_replaced(repository, photo):
    with serving.serve(repository=repository.path) as server:
        (worker,) = server.descendants(WORKER)
        worker.suspend()
        assert traffic.detect(server, photo).status == 200  # It waits for the successor.
        assert f"replacing worker {worker.pid}, which was frozen" in server.log


@pytest.mark.slow
def test_a_fault_in_one_of_many_models_spares_the_rest(repository, source, photo):
    """A small input keeps the stub talking to Triton, which is where a kill does most harm."""
    small = add_source(repository, str(source), ImportOptions(name="small", size=(64, 64)))
    graph = onnx.load(small.folder / "graph.onnx")
    for name in [*(f"idle-{number}" for number in range(8)), "unrelated"]:
        repository.add(name, graph, small.manifest, name)
    with (
        serving.serve("--default-model", "small", repository=repository.path) as server,
        traffic.running(server, photo, callers=8) as replies,
        traffic.running(server, photo, 1, "/v1/models/unrelated/detect") as bystanders,
    ):
        (triton,) = server.descendants(TRITON)
        for _ in range(5):
            victim = kill(server, "/small/1/model.py")
            serving.wait_for(lambda v=victim: set(server.descendants("/small/1/")) - {v})
            traffic.wait_for_successes(replies, 50)
        assert server.descendants(TRITON) == [triton]
        assert set(traffic.statuses(bystanders)) == {200}

        seen = len(server.log)
        triton.kill()
        serving.wait_for(lambda: server.log[seen:].count('"serving ') == 11)
        order = re.findall(r'"serving (\S+)', server.log[seen:])
    assert {"small", "unrelated"} <= set(order[:4])


@contextmanager
def two_tritons_under_load(repository, photo):
    with (
        serving.triton(repository=repository.path) as first,
        serving.triton(repository=repository.path) as second,
        serving.serve("--triton", f"{first.grpc},{second.grpc}") as server,
        traffic.running(server, photo, callers=16) as replies,
    ):
        yield first, second, replies


@pytest.mark.slow
def test_one_of_two_tritons_killed_fails_no_request(repository, photo):
    with two_tritons_under_load(repository, photo) as (first, second, replies):
        for each in (first, second):
            kill(each, TRITON)
            serving.wait_for(lambda each=each: "starting it again" in each.log)
            serving.wait_for(lambda each=each: calls_answered(each) > 20)
    print(traffic.statuses(replies))
    assert set(traffic.statuses(replies)) == {200}


@pytest.mark.slow
def test_one_of_two_tritons_falling_silent_fails_no_request(repository, photo):
    """A machine that loses its power or its network closes no connection."""
    with two_tritons_under_load(repository, photo) as (first, _, replies):
        serving.wait_for(lambda: calls_answered(first) > 20)
        silent = [psutil.Process(first.process.pid), *first.descendants(TRITON)]
        for process in silent:
            process.suspend()
        try:
            time.sleep(20)  # Longer than any call waits.
            traffic.wait_for_successes(replies)
        finally:
            for process in silent:
                process.resume()
    print(traffic.statuses(replies), max(reply.seconds for reply in replies))
    assert set(traffic.statuses(replies)) == {200}


def calls_answered(triton):
    """The calls that the present Triton process has answered, by its own metrics."""
    try:
        lines = traffic.get(triton).text.splitlines()
    except httpx.TransportError:
        return 0
    return sum(int(x.split()[-1]) for x in lines if x.startswith("nv_inference_request_success"))
