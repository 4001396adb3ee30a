"""The IPluginV3 adapter, as far as it goes without a GPU. The skip messages say what to set."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from detectd_runtime.kernels import Library
from tests.operators.cases import Example, cases_of
from tests.operators.checks import PRECISIONS
from tests.operators.graphs import Node, model_of, node_of

PLUGINS = Path(__file__).parents[2] / "plugins"


def setting(name, meaning):
    return os.environ.get(name) or pytest.skip(f"set {name} to {meaning}")


def test_the_adapters_compile_against_each_versions_headers(tmp_path):
    folders = setting("DETECTD_TEST_TENSORRT_INCLUDES", "TensorRT include folders, as in PATH")
    sources = sorted(PLUGINS.glob("tensorrt/*.cpp"))
    for folder in folders.split(os.pathsep):
        options = [
            "-std=c++17",
            "-I",
            PLUGINS,
            "-isystem",
            folder,
            "-Xcompiler=-Wall,-Wextra,-Werror",
        ]
        subprocess.run(["nvcc", *options, "-c", *sources], cwd=tmp_path, check=True)
        assert len(list(tmp_path.glob("*.o"))) == len(sources)


@pytest.fixture(scope="module")
def rtx_library():
    return setting("DETECTD_TEST_RTX_LIBRARY", "libdetectd_plugins.so as built for TensorRT-RTX")


@pytest.fixture
def build(rtx_library, tmp_path):
    python = setting("DETECTD_TEST_RTX_PYTHON", "a Python with tensorrt-rtx")

    def build(*models, loader="preload"):
        paths = [tmp_path / f"{number}.onnx" for number in range(len(models))]
        for path, model in zip(paths, models, strict=True):
            path.write_bytes(model.SerializeToString())
        script = Path(__file__).with_name("rtx_plan.py")
        command = [python, "-I", script, loader, rtx_library, *paths]
        return json.loads(subprocess.check_output(command))

    return build


def test_rtx_builds_a_plan_of_every_operator(build, rtx_library):
    rows = Library(rtx_library).operators
    examples = [
        Example(row, case, dtype)
        for name, row in rows.items()
        for case in cases_of(name)
        for dtype in PRECISIONS
    ]
    (built,) = build(model_of(*map(node_of, examples)))
    assert built["errors"] == []
    assert built["bytes"] > 0
    outputs = [output for item in examples for output in item.expected(item.inputs(2))]
    assert built["shapes"] == [
        [-1 if item.shape[0] == 2 else 1, *item.shape[1:]] for item in outputs
    ]


def reorg(stride):
    features = np.zeros((1, 4, 6, 6), np.float32)
    return model_of(Node("DetectdReorg", {"stride": stride}, [features], ["float32"], [True]))


def test_rtx_can_load_the_library_through_its_registry(build):
    (built,) = build(reorg(2), loader="registry")
    assert (built["errors"], built["shapes"]) == ([], [[-1, 16, 3, 3]])


def test_rtx_refuses_a_bad_node_with_our_message(build):
    attribute, shape = (" ".join(built["errors"]) for built in build(reorg(0), reorg(4)))
    assert "DetectdReorg: stride must be at least 1, not 0" in attribute
    assert "DetectdReorg: features [?,4,6,6] do not divide by the stride 4" in shape
