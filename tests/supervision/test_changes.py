"""Models change on a running server."""

import numpy as np
import onnx
import pytest

from detectd_models.adding import add_source
from detectd_models.options import ImportOptions
from tests import serving
from tests.supervision import traffic


def add_version(repository, source, number, resize):
    """Each version has labels of its own, and every other one a different geometry."""
    labels = repository.path.parent / "labels.txt"
    labels.write_text("".join(f"{number}:{index}\n" for index in range(80)))
    options = ImportOptions(name="m", labels=labels, resize=resize)
    return add_source(repository, str(source), options)


def break_version(repository):
    entry = repository.get("m")
    model = onnx.load(entry.folder / "graph.onnx")
    model.graph.node[3].op_type = "NoSuchOperator"
    return repository.add("m", model, entry.manifest, f"broken after {entry.version}")


@pytest.mark.parametrize("swaps", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_swaps_fail_no_request_and_mix_no_versions(repository, source, photo, swaps):
    with (
        serving.serve("--workers", 2, repository=repository.path) as server,
        traffic.running(server, photo, callers=8) as replies,
    ):
        for version in range(2, swaps + 2):
            add_version(repository, source, version, "stretch" if version % 2 else "letterbox")
            serving.wait_for(lambda v=str(version): replies[-1].body.get("version") == v)
    print(traffic.statuses(replies))
    assert set(traffic.statuses(replies)) == {200}

    boxes = {0: [], 1: []}
    for reply in replies:
        version, best = int(reply.body["version"]), reply.body["detections"][0]
        assert best["label"] == ("person" if version == 1 else f"{version}:0")
        boxes[version % 2].append(list(best["box"].values()))
    for same_geometry in boxes.values():
        assert np.ptp(same_geometry, axis=0).max() < 1
    assert np.abs(np.subtract(boxes[0][0], boxes[1][0])).max() > 1


@pytest.mark.slow
def test_broken_versions_leave_the_old_one_serving(repository, photo):
    with (
        serving.serve(repository=repository.path) as server,
        traffic.running(server, photo) as replies,
    ):
        for _ in range(3):
            version = break_version(repository).version
            serving.wait_for(lambda v=version: f"m version {v} cannot be served" in server.log)
        traffic.wait_for_successes(replies, 50)
    assert {(reply.status, reply.body.get("version")) for reply in replies} == {(200, "1")}
    with serving.serve(repository=repository.path) as restarted:
        assert traffic.detect(restarted, photo).body["version"] == "1"


@pytest.mark.slow
def test_a_model_that_cannot_run_stops_the_start(repository):
    (repository.get("m").folder / "graph.onnx").write_bytes(b"not a graph")
    with pytest.raises(AssertionError, match="Error: Cannot serve m: "):
        serving.serve(repository=repository.path).__enter__()


@pytest.mark.slow
def test_add_and_remove_take_effect(repository, source, photo):
    def status(name):
        return traffic.detect(server, photo, f"/v1/models/{name}/detect").status

    with serving.serve(repository=repository.path) as server:
        assert status("added") == 404
        add_source(repository, str(source), ImportOptions(name="added"))
        serving.wait_for(lambda: status("added") == 200)
        assert traffic.detect(server, photo).body["model"] == "m"
        repository.remove("added")
        serving.wait_for(lambda: status("added") == 404)
        assert traffic.is_ready(server)

        repository.remove("m")
        assert add_version(repository, source, "again", "letterbox").version == 1
        serving.wait_for(lambda: "again:0" in str(traffic.detect(server, photo).body))
