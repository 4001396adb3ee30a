"""What `scripts/serve`, `serve` and `doctor` make of each kind of machine."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests import serving
from tests.supervision import traffic

ROOT = Path(__file__).parents[2]
FREE_PORTS = ["--port", "0", "--grpc-port", "0"]

# As `serve` does, short of starting Triton.
CHOOSE = "from detectd_server.commands import startup; startup.choose_device('gpu', None)"


@pytest.fixture
def clone(machine):
    """The real scripts, with a uv and a detectd that only print their arguments."""
    root = machine.folder / "a clone"
    shutil.copytree(ROOT / "scripts", root / "scripts")
    (root / ".venv/bin").mkdir(parents=True)
    scripts = {
        "uv": 'echo uv "$@"; case "$*" in *gpu*) exit "${GPU_INSTALL_STATUS:-0}";; esac',
        "detectd": 'echo detectd "$@"',
        "python": f'exec "{sys.executable}" "$@"',
    }
    for name, script in scripts.items():
        (root / ".venv/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (root / ".venv/bin" / name).chmod(0o755)
    return root


@pytest.mark.parametrize(
    ("driver", "arguments", "lock", "extra"),
    [
        (525, [], "requirements.lock", "server"),
        (535, [], "requirements-cu12.lock", "gpu-cu12"),
        (550, [], "requirements-cu12.lock", "gpu-cu12"),
        (580, [], "requirements.lock", "gpu"),
        (580, ["--device", "gpu"], "requirements.lock", "gpu"),
        (580, ["--device=CPU"], "requirements.lock", "server"),
        (580, ["-h"], "requirements.lock", "server"),
        (580, ["--triton", "127.0.0.1:8001"], "requirements.lock", "server"),
    ],
)
def test_the_script_installs_the_drivers_packages(machine, clone, driver, arguments, lock, extra):
    machine.set_driver(driver)
    status, output = machine.run(clone / "scripts/serve", *arguments)
    *_, install, serve = output.splitlines()
    assert (status, serve.split()) == (0, ["detectd", "serve", *arguments])
    assert f"--constraint {lock} " in install
    assert install.endswith(f"--extra {extra}")


def test_the_script_goes_on_without_nvidias_index(machine, clone):
    machine.env["GPU_INSTALL_STATUS"] = "1"
    status, output = machine.run(clone / "scripts/serve")
    assert (status, output.splitlines()[-1]) == (0, "detectd serve")
    assert "come from pypi.nvidia.com" in output


def test_the_script_removes_the_other_cudas_tensorrt(machine, clone):
    (clone / ".venv/lib/python3.11/site-packages/tensorrt_cu12-11.1.dist-info").mkdir(parents=True)
    assert (
        "uninstall --quiet --python .venv tensorrt-cu12 " in machine.run(clone / "scripts/serve")[1]
    )


def cuda_12(machine, driver):
    machine.set_driver(driver)
    machine.set_packages(12)


FAULTS = {
    "driver 525": (lambda m: cuda_12(m, 525), "supports only CUDA 12.0; upgrade it to 580"),
    "driver 550, CUDA 13's packages": (lambda m: m.set_driver(550), "pip install '.[gpu-cu12]'"),
    "driver 550, CUDA 13's nvcc": (lambda m: cuda_12(m, 550), "install NVIDIA's CUDA 12 toolkit"),
    "no nvcc": (lambda m: (m.programs / "nvcc").unlink(), "nvcc was not found; run pip install"),
    "no compiler": (lambda m: (m.programs / "g++").unlink(), "apt install g++"),
    "no CMake": (lambda m: (m.programs / "cmake").unlink(), "pip install cmake"),
    "Pascal": (lambda m: m.env.update(STAND_IN_CAPABILITY="61"), "older than Turing"),
    "a driver that does not start": (lambda m: m.env.update(STAND_IN_STATUS="803"), "nvidia-smi"),
    "no download": (lambda m: setattr(m.headers, "fault", "missing"), "--tensorrt-include"),
    "half a download": (lambda m: setattr(m.headers, "fault", "halfway"), "--tensorrt-include"),
}
QUICK = "driver 550, CUDA 13's packages"


@pytest.mark.parametrize(
    "fault",
    [pytest.param(name, marks=() if name == QUICK else pytest.mark.slow) for name in FAULTS],
)
def test_serve_and_doctor_name_the_same_remedy(machine, fault):
    harm, remedy = FAULTS[fault]
    harm(machine)
    status, refusal = machine.detectd("serve", "absent.cfg", "--device", "gpu", *FREE_PORTS)
    assert status == 1
    assert remedy in refusal
    status, findings = machine.detectd("doctor", "--device", "gpu", *FREE_PORTS)
    assert status == 1
    assert refusal.partition("Cannot use the GPU: ")[2] in findings


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["driver 525", "no compiler", "half a download"])
def test_auto_serves_on_the_cpu_and_says_why(machine, repository, photo, fault):
    harm, remedy = FAULTS[fault]
    harm(machine)
    with serving.serve(repository=repository.path, env=machine.env) as server:
        assert traffic.detect(server, photo).status == 200
        assert remedy in server.log.partition("Using the CPU: ")[2].splitlines()[0]
    status, findings = machine.detectd("doctor", *FREE_PORTS)
    assert (status, findings.splitlines()[-1]) == (0, "`detectd serve` would use the CPU.")


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "cuda"), [(550, 12), (580, 12), (580, 13)])
def test_a_machine_with_the_right_packages_compiles(machine, driver, cuda):
    machine.set_driver(driver)
    machine.set_packages(cuda)
    machine.set_nvcc(cuda)
    assert machine.detectd("doctor", *FREE_PORTS)[1].endswith("would use the GPU.\n")
    assert machine.run(sys.executable, "-c", CHOOSE)[0] == 0
    assert "-DCMAKE_CUDA_ARCHITECTURES=86-real" in machine.record("cmake")[0]
    assert f"-DTENSORRT_INCLUDE_DIR={machine.cache}/headers/11.1" in machine.record("cmake")[0]
    assert machine.detectd("doctor", "--device", "gpu", *FREE_PORTS)[0] == 0


@pytest.mark.slow
def test_a_tensorrt_that_cannot_start_is_no_traceback(machine):
    machine.env["STAND_IN_BUILDER_FAILS"] = "1"
    status, findings = machine.detectd("doctor", "--device", "gpu", *FREE_PORTS)
    assert status == 1
    assert "upgrade the driver" in findings


@pytest.mark.slow
def test_libraries_are_built_again_for_another_detectd_tensorrt_or_gpu(machine, include):
    def start():
        return machine.run(sys.executable, "-c", CHOOSE)[1]

    (unfinished := machine.cache / "plugins/.build-stopped").mkdir(parents=True)
    assert "which are missing" in start()
    assert not unfinished.exists()
    assert start() == ""
    machine.env["STAND_IN_CAPABILITY"] = "89"
    assert start() == ""
    machine.env["STAND_IN_CAPABILITY"] = "90"
    assert "built for another GPU" in start()
    machine.env["STAND_IN_TENSORRT"] = "11.1.1.7"
    assert "built for TensorRT 11.1.0.106" in start()
    stamp = machine.cache / "plugins/build.json"
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"sources": "other"}))
    assert "built by another detectd" in start()
    stamp.unlink()
    assert "built by another detectd" in start()
    assert start() == ""


@pytest.mark.slow
def test_libraries_that_the_user_names_are_never_replaced(machine, include):
    machine.env["DETECTD_PLUGINS"] = str(machine.folder / "own")
    arguments = ["--tensorrt-include", include, "--architectures", "90"]
    assert machine.detectd("build-plugins", *arguments)[0] == 0
    status, output = machine.run(sys.executable, "-c", CHOOSE)
    assert status == 0
    assert "Warning: " in output
    assert "built for another GPU" in output
    (machine.folder / "own/build.json").unlink()
    assert machine.run(sys.executable, "-c", CHOOSE) == (0, "")
    assert (len(machine.record("cmake")), machine.headers.requests) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "status", "finding"),
    [
        ({}, 0, "by the CUDA decoder"),
        ({"STAND_IN_JPEG_ENGINES": "1"}, 0, "by the CUDA decoder"),
        ({"STAND_IN_JPEG_ENGINES": "1", "DETECTD_JPEG_DECODER": "engines"}, 0, "its JPEG engines"),
        ({"STAND_IN_JPEG_ENGINES": "1", "DETECTD_JPEG_DECODER": "CUDA"}, 0, "by the CUDA decoder"),
        ({"DETECTD_JPEG_DECODER": "cuda", "DETECTD_HARDWARE_JPEG": "0"}, 0, "on the CPU"),
        ({"DETECTD_JPEG_DECODER": "engines"}, 1, "has no JPEG engines"),
        ({"DETECTD_JPEG_DECODER": "nvjpeg"}, 1, "must be auto, engines or cuda"),
    ],
)
def test_doctor_names_the_jpeg_decoder(machine, settings, status, finding):
    machine.run(sys.executable, "-c", CHOOSE)
    machine.env |= settings
    found, findings = machine.detectd("doctor", "--device", "gpu", *FREE_PORTS)
    assert found == status
    assert finding in findings.partition("JPEG decoder")[2]
