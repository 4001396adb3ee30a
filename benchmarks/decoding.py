"""The CUDA decoder beside nvJPEG on the JPEG engines: `python -m benchmarks.decoding DATA`."""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.material import Material
from detectd_runtime import libraries
from detectd_runtime.gpu import cuda
from detectd_runtime.jpeg_decoder import has_engines
from tests.runtime.batches import batch_of, jpeg_item, manifest_of
from tests.runtime.jpegs import decoded
from tests.runtime.loader import Loader, pinned

HARDWARE_BACKEND, INTERLEAVED_RGB = 3, 5
MANIFEST = manifest_of(416, 416)

# The size of a batch, and the number of threads that each decode their own batches.
LOADS = ((1, 1), (8, 1), (32, 1), (32, 4))

Photos = Sequence[tuple[bytes, int, int]]  # Each file, with its width and height.


def with_sizes(files: Sequence[bytes]) -> Photos:
    return [(file, *decoded(file).shape[1::-1]) for file in files]


@contextmanager
def nvjpeg(batches: Sequence[Photos], wait_for_each: bool = True):
    """Give a function that decodes the batches by nvJPEG alone, with no check or resizing."""
    library = ctypes.CDLL(str(libraries.images()))  # It brings in nvJPEG, whose names are used.
    stream, handle, state, count = cuda.Stream(), c_void_p(), c_void_p(), len(batches[0])
    room = max(3 * width * height for batch in batches for _, width, height in batch)
    buffers = [cuda.DeviceBuffer(room) for _ in range(count)]

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, f"nvjpeg{name}")(*arguments):
            raise RuntimeError(f"nvjpeg{name} failed with status {status}")

    def describe(batch: Photos) -> tuple:
        files, widths, _ = zip(*batch, strict=True)
        targets = np.zeros((count, 8), np.uint64)  # Four planes, then four pitches.
        targets[:, 0], targets[:, 4] = [each.address for each in buffers], np.multiply(widths, 3)
        return (c_char_p * count)(*files), (c_size_t * count)(*map(len, files)), targets.ctypes

    def run() -> None:
        for arguments in described:
            call("DecodeBatched", handle, state, *arguments, c_void_p(stream.handle))
            if wait_for_each:
                stream.synchronize()
        stream.synchronize()

    described = list(map(describe, batches))
    call("CreateEx", HARDWARE_BACKEND, None, None, 0, byref(handle))
    call("JpegStateCreate", handle, byref(state))
    call("DecodeBatchedInitialize", handle, state, count, 1, INTERLEAVED_RGB)
    yield run
    call("JpegStateDestroy", state)
    call("Destroy", handle)


@contextmanager
def loader(decoder: str, batches: Sequence[Photos]):
    """Give a function that takes the batches from host memory to a network's input."""
    count = len(batches[0])
    stream, statuses = cuda.Stream(), pinned(count, np.int32)
    pixels = cuda.DeviceBuffer(3 * count * MANIFEST.width * MANIFEST.height)
    ours = Loader(MANIFEST, pixels.address, decoder)
    packed = [batch_of(MANIFEST, [jpeg_item(MANIFEST, *each) for each in b]) for b in batches]

    def run() -> None:
        for batch in packed:
            taken = ours.load(batch, statuses)
            ours.draw(stream)
            stream.synchronize()
            if taken < count or statuses.any():
                raise RuntimeError(f"the {decoder} decoder left out a photo")

    yield run


def rate(system: Callable, photos: Photos, size: int, threads: int, seconds: float) -> float:
    """Return images a second. Each thread has its own decoder, and waits for each batch."""
    batches = [photos[start : start + size] for start in range(0, len(photos) - size + 1, size)]

    def measure(run: Callable[[], None]) -> int:
        passes = 0
        while time.perf_counter() < start + seconds:
            run()
            passes += 1
        return passes * len(batches) * size

    with ExitStack() as stack, ThreadPoolExecutor(threads, initializer=cuda.use) as pool:
        runs = [stack.enter_context(system(batches)) for _ in range(threads)]
        list(pool.map(lambda run: run(), runs))
        start = time.perf_counter()
        return sum(pool.map(measure, runs)) / (time.perf_counter() - start)


def nvjpeg_ceiling(files: Sequence[bytes]) -> float:
    """Return nvJPEG's images a second at its best: all the files as one batch, and no waiting."""
    cuda.use()
    batches, times = [with_sizes(files)] * 20, []
    with nvjpeg(batches, wait_for_each=False) as run:
        for _ in range(4):  # Taking the best round leaves the warm-up out.
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return len(batches) * len(files) / min(times)


def decoders() -> dict[str, Callable]:
    """Return the ways to decode that this GPU has, by name, for `rate`."""
    cuda.use()
    found = {"CUDA decoder": partial(loader, "cuda")}
    if has_engines():
        found |= {"JPEG engines": partial(loader, "engines"), "bare nvJPEG": nvjpeg}
    return found


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seconds", default=1.0, show_default=True, help="Of each measurement.")
def main(data: Path, seconds: float) -> None:
    """Print images a second, for the COCO photos as they are and for 1080p frames made of them."""
    material, systems = Material(data), decoders()
    click.echo(f"| Photos | Batch | Threads | {' | '.join(systems)} |")
    click.echo("|---" * (3 + len(systems)) + "|")
    for name, files in {"COCO": material.coco, "1080p": material.full_hd[:32]}.items():
        photos = with_sizes(files)
        for size, threads in LOADS:
            rates = [rate(each, photos, size, threads, seconds) for each in systems.values()]
            cells = " | ".join(f"{each:,.0f}" for each in rates)
            click.echo(f"| {name} | {size} | {threads} | {cells} |")


if __name__ == "__main__":
    main()
