import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "images"


def compile_for_the_host(main, names, program):
    flags = ["-std=c++17", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += [flag for name in names for flag in ("-include", SOURCES / name)]
    subprocess.run(["g++", *flags, "-I", SOURCES, HERE / main, "-o", program], check=True)
    return program


@pytest.fixture(scope="session")
def on_host(tmp_path_factory):
    """Return a function that gives a file's pixels by the CUDA decoder, or None if it is refused.

    The kernels are compiled for the host, with sanitizers. Given a manifest and an item as well,
    the function gives the network's input.
    """
    names = ("jpeg_file.cpp", "find_blocks.cu", "decode_blocks.cu", "resize.cu")
    program = compile_for_the_host("host_decoder.cpp", names, tmp_path_factory.mktemp("a") / "main")

    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def decode(file, manifest=None, item=None):
            view = [0] * 13
            if item:
                view = [manifest.width, manifest.height, item.width, item.height, item.orientation]
                view += [*item.crop, *item.placement]
            process.stdin.write(struct.pack("14i", len(file), *view) + file)
            process.stdin.flush()
            width, height = struct.unpack("2i", process.stdout.read(8))
            pixels = np.frombuffer(process.stdout.read(3 * width * height), np.uint8)
            return pixels.reshape(height, width, 3) if width else None

        yield decode
    assert process.returncode == 0
