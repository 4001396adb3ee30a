"""The Plan runner. Triton's wheel has no TensorRT backend, so the GPU tests are given one."""

import json
import os
import subprocess
from pathlib import Path

import onnx
import pytest

from detectd_gateway.triton.plan_caller import explain_refusal
from detectd_models import triton_config
from detectd_models.adding import add_source
from detectd_models.options import ImportOptions
from detectd_models.repository import Repository
from detectd_runtime import libraries
from detectd_server import plans
from tests import serving
from tests.fixtures import ON_GPU
from tests.supervision import stock, traffic

REFUSED = "Internal: unable to create TensorRT engine:"
BOTH = ["is missing", "another TensorRT"]

# Takes the graph's own tensors, as the TensorRT backend does.
GRAPH_MODEL = """
import onnx, pathlib, triton_python_backend_utils as triton
from detectd_runtime.interpreter import Interpreter

class TritonPythonModel:
    def initialize(self, args):
        self.graph = Interpreter(onnx.load(pathlib.Path(__file__).with_name("graph.onnx")), 1)

    def execute(self, requests):
        results = [self.graph.run({t.name(): t.as_numpy() for t in r.inputs()}) for r in requests]
        tensors = [[triton.Tensor(*pair) for pair in result.items()] for result in results]
        return list(map(triton.InferenceResponse, tensors))
"""


def store_graph_as_plan(entry, repository):
    """Write a model with a plan's configuration, which runs its graph on the CPU."""
    model = onnx.load(entry.folder / "graph.onnx")
    config = plans.configuration(entry.name, 1, entry.manifest, model.graph)
    config |= {"backend": "python", "platform": "", "instance_group": [{"kind": "KIND_CPU"}]}
    folder = repository / entry.name / "1"
    folder.mkdir(parents=True)
    onnx.save(model, folder / "graph.onnx")
    (folder / "model.py").write_text(GRAPH_MODEL)
    (folder.parent / "config.pbtxt").write_text(triton_config.to_text(config))


@pytest.mark.skipif(ON_GPU, reason="compares with the CPU")
def test_the_gateway_feeds_a_graph_its_own_tensors(server, photo, tmp_path):
    entry = Repository(server.repository).get("yolov8n-seg")
    store_graph_as_plan(entry, tmp_path)

    with stock.triton(tmp_path) as address, serving.serve("--triton", address) as gateway:
        serving.wait_for(lambda: traffic.is_ready(gateway))
        for query in ("masks=rle", "masks=none&classes=person&confidence=0.1"):
            path = f"/v1/models/{entry.name}/detect?{query}"
            expected = traffic.detect(server, photo, path).body
            assert expected["detections"]
            assert traffic.detect(gateway, photo, path).body == expected


def test_a_plan_replaces_only_a_plan(repository, tmp_path):
    entry, home = repository.get("m"), tmp_path / "plans/m"
    for engine in (b"old", b"new"):
        plans.write(entry.folder, entry.manifest, engine, home)
    assert (home / "1/model.plan").read_bytes() == b"new"
    with pytest.raises(FileExistsError, match="holds another model"):
        plans.write(entry.folder, entry.manifest, b"", entry.folder.parent)


@pytest.mark.parametrize(
    ("reason", "causes"),
    [
        (
            f"{REFUSED} Cannot find plugin: DetectdBatchedNms, version: 1, namespace:.",
            ["is missing"],
        ),
        (f"{REFUSED} Version tag does not match. Note: Current Version: 239", ["another TensorRT"]),
        (f"{REFUSED} Engine deserialization failed.", BOTH),
        ("Internal: unable to load plan file to auto complete config: /plugins/1/model.plan", BOTH),
    ],
)
def test_a_refused_plan_is_explained(reason, causes):
    advice = explain_refusal(reason)
    assert [cause for cause in BOTH if cause in advice] == causes


@pytest.fixture(scope="module")
def backend():
    if not (folder := os.environ.get("DETECTD_TEST_TENSORRT_BACKEND")):
        pytest.skip("set DETECTD_TEST_TENSORRT_BACKEND to Triton's backends/tensorrt folder")
    return Path(folder)


@pytest.fixture(scope="module")
def planned(backend, shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    add_source(Repository(folder / "models"), str(shared / "models/yolov4-tiny"), ImportOptions())
    command = ["plan", folder / "plans", "--repository", folder / "models"]
    subprocess.run([*serving.DETECTD, *command], check=True)
    return folder / "plans"


def assert_reference_ap(server, shared):
    coco = [shared / "coco/instances.json", shared / "coco/images"]
    command = ["eval", *coco, "--url", server.url, "--concurrency", "32", "--json"]
    box = json.loads(subprocess.check_output([*serving.DETECTD, *command]))["box"]
    print(f"AP {box['ap']}, AP50 {box['ap50']}")
    assert box["ap"] == pytest.approx(25.1, abs=0.5)


@pytest.mark.gpu
def test_tritons_tensorrt_backend_gives_the_reference_ap(backend, planned, shared):
    preload = f"--backend-config=tensorrt,plugins={libraries.plugins()}"
    with (
        stock.triton(planned, preload, backend=backend) as address,
        serving.serve("--triton", address) as server,
    ):
        assert_reference_ap(server, shared)


@pytest.mark.gpu
def test_a_supervised_triton_runs_plans(backend, shared, tmp_path):
    env = stock.lay_out(tmp_path)
    (tmp_path / "backends/tensorrt").symlink_to(backend.resolve())
    arguments = (shared / "models/yolov4-tiny", "--runner", "plan", "--triton-home", tmp_path)
    with (
        serving.triton(*arguments, env=env) as triton,
        serving.serve("--triton", triton.grpc) as server,
    ):
        assert not triton.descendants("triton_python_backend_stub")
        assert_reference_ap(server, shared)


@pytest.mark.gpu
def test_a_missing_plugin_is_named_as_a_cause(backend, planned, photo):
    with (
        stock.triton(planned, "--exit-on-error=false", backend=backend) as address,
        serving.serve("--triton", address) as server,
    ):
        reply = traffic.detect(server, photo, "/v1/models/yolov4-tiny/detect")
    print(reply.body)
    assert reply.status == 503
    assert "A plugin that the plan needs is missing" in reply.body["detail"]


@pytest.mark.slow
def test_callers_are_told_why_a_plan_did_not_load(tmp_path, photo):
    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "m/config.pbtxt").write_text('backend: "python"')
    (tmp_path / "m/1/model.py").write_text('raise OSError("unable to load plan file")')
    with (
        stock.triton(tmp_path, "--exit-on-error=false") as address,
        serving.serve("--triton", address) as server,
    ):
        reply = traffic.detect(server, photo, "/v1/models/m/detect")
    assert reply.status == 503
    assert all(cause in reply.body["detail"] for cause in BOTH)
