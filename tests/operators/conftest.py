import os
from importlib import import_module

import pytest

from detectd_runtime import libraries
from detectd_runtime.kernels import Library

pytest.register_assert_rewrite("tests.operators.cases", "tests.operators.checks")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames and hasattr(metafunc.cls, "cases"):
        metafunc.parametrize("case", metafunc.cls.cases, ids=lambda case: case.name)


@pytest.fixture(scope="session")
def library():
    if not libraries.plugins().is_file():
        reason = "no plugin library; run `detectd build-plugins`, or set DETECTD_PLUGINS"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return Library(libraries.plugins())


@pytest.fixture
def device():
    """The module of that name, which only a machine with a GPU can import."""
    module = import_module("tests.operators.device")
    stream = module.stream()
    yield module
    try:
        stream.synchronize()
    except module.cuda.CudaError:
        # A fault spoils the process's context, and would fail its later tests. xdist replaces it.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


@pytest.fixture
def engines(library, device):
    pytest.importorskip("tensorrt")
    return import_module("tests.operators.engines")
