"""`detectd doctor`: each thing that serving needs, and the remedy for what is missing."""

import ctypes
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from detectd_runtime import device, driver, jpeg_decoder, libraries
from detectd_runtime.driver import DeviceError
from detectd_server import installation, ports
from detectd_server.commands import startup

Check = Callable[[], str]


@click.command(context_settings={"auto_envvar_prefix": "DETECTD"})
@startup.host_option
@startup.port_option
@startup.grpc_port_option
@startup.device_option
@startup.tensorrt_include_option
def doctor(
    host: str, port: int, grpc_port: int, device: str, tensorrt_include: Path | None
) -> None:
    """Check this machine, and say how to fix what is wrong.

    The exit status is 1 if `detectd serve` would not start with these options. If `serve` would
    download TensorRT's headers, so does this.
    """
    needed: dict[str, Check] = {
        "System": _system,
        "NumPy": _numpy,
        "Triton": _triton,
        "Shared memory": _shared_memory,
        "HTTP port": partial(_port, host, port, "--port"),
        "gRPC port": partial(_port, host, grpc_port, "--grpc-port"),
    }
    for_gpu: dict[str, Check] = {
        "GPU": _gpu,
        "TensorRT": _tensorrt,
        "Plugin library": partial(_plugins, tensorrt_include),
        "JPEG decoder": _jpeg_decoder,
    }
    passed = [_report(name, check, required=True) for name, check in needed.items()]
    if device != "cpu":
        found = [_report(name, check, device == "gpu") for name, check in for_gpu.items()]
        usable = all(found)
        passed.append(usable or device == "auto")
        if all(passed):
            click.echo(f"`detectd serve` would use the {'GPU' if usable else 'CPU'}.")
    if not all(passed):
        raise SystemExit(1)


def _report(name: str, check: Check, required: bool) -> bool:
    try:
        mark, colour, text = "ok", "green", check()
    except (click.ClickException, DeviceError) as error:
        mark, colour = ("FAIL", "red") if required else ("no", "yellow")
        text = str(error)
    click.echo(f"{click.style(f'{mark:<4}', fg=colour)}  {name:<14}  {text}")
    return mark == "ok"


def _system() -> str:
    installation.check_platform()
    return f"Linux {platform.machine()}, Python {platform.python_version()}"


def _numpy() -> str:
    installation.check_numpy()
    return np.__version__


def _triton() -> str:
    """Run the real executable, which shows whether the system's libraries suit it."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            installed = installation.prepare(None, Path(scratch))
        except OSError as error:
            raise installation.unusable_folder(error) from None
        result = subprocess.run(
            [installed.executable, "--help"],
            env=installed.environment,
            capture_output=True,
            text=True,
        )
    if "Usage" not in result.stderr:
        raise click.ClickException(
            f"It does not start, and needs glibc 2.35 or later: {result.stderr.strip()}"
        )
    return str(installed.executable)


def _shared_memory() -> str:
    remedy = "give the container --shm-size=1g"
    if not os.access("/dev/shm", os.W_OK):
        raise click.ClickException(f"/dev/shm is not writable; {remedy}")
    free = shutil.disk_usage("/dev/shm").free // 2**20
    return f"{free} MiB free" + (f", which is little; {remedy}" if free < 256 else "")


def _port(host: str, port: int, option: str) -> str:
    with ports.reserve(host, port, option):
        return f"{ports.join(host, port)} is free"


def _gpu() -> str:
    names, (major, minor) = [gpu.name for gpu in driver.gpus()], driver.cuda_version()
    return f"{', '.join(names)}, with a driver for CUDA {major}.{minor}"


def _tensorrt() -> str:
    from detectd_server.gpu import plugins

    device.check_packages()
    version = plugins.tensorrt_version()
    from detectd_runtime.gpu import trt

    try:
        trt.new_builder(trt.Logger())
    except trt.EngineError as error:
        raise DeviceError(error) from None
    return version


def _plugins(tensorrt_include: Path | None) -> str:
    """Load both libraries, after TensorRT has brought in what they link to."""
    from detectd_server.gpu import plugins

    if reason := plugins.reason_to_build():
        try:
            nvcc = plugins.prepare_build(tensorrt_include).toolchain.nvcc
        except DeviceError as error:
            raise DeviceError(
                f"The libraries {reason}. Mend this, then run `detectd build-plugins`: {error}"
            ) from None
        return f"The libraries {reason}; `serve` will compile them with {nvcc}"
    for library in (libraries.plugins(), libraries.images()):
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            raise DeviceError(f"{error}; run `detectd build-plugins`") from None
    return plugins.warning() or str(libraries.folder())


def _jpeg_decoder() -> str:
    from detectd_server.gpu import plugins

    driver.gpus()
    if jpeg_decoder.requested() == "engines" and plugins.reason_to_build():
        return "Whether the GPU has JPEG engines is known once the libraries are compiled"
    return jpeg_decoder.DESCRIPTIONS[jpeg_decoder.choose()]
