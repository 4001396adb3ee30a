"""JPEG decoding and the resize kernel on the GPU, against OpenCV and the resize twin."""

import cv2
import numpy as np
import pytest

from detectd_runtime.geometry import Rect
from detectd_runtime.jpeg_decoder import has_engines
from detectd_runtime.wire import Status
from tests.runtime import jpegs
from tests.runtime.batches import batch_of, jpeg_item, manifest_of, on_cpu, pixel_item, turned
from tests.runtime.jpegs import decoded

pytestmark = pytest.mark.gpu

# How many levels a decoder's pixels may be from libjpeg-turbo's.
TOLERANCES = {"cuda": 0, "engines": 4}


@pytest.fixture(params=TOLERANCES)
def decoder(request):
    if request.param == "engines" and not has_engines():
        pytest.skip("this GPU has no JPEG engines")
    return request.param


def loading(manifest, decoder="cuda"):
    """Return a function from items to their statuses and the network's input, for one load."""
    from detectd_runtime.gpu import cuda
    from tests.runtime.loader import Loader, pinned

    cuda.use()
    stream, statuses = cuda.Stream(), pinned(64, np.int32)
    pixels = pinned((64, manifest.height, manifest.width, 3), np.uint8)
    loader = Loader(manifest, pixels.ctypes.data, decoder)

    def load(items):
        batch = batch_of(manifest, items)
        statuses[: len(items)] = np.where(batch.valid, Status.OK, Status.BAD_ROW)
        pixels[: len(items)] = 0xA5
        taken = loader.load(batch, statuses)
        loader.draw(stream)
        stream.synchronize()
        return statuses[:taken].tolist(), pixels[:taken].copy()

    return load


def item_of(manifest, file):
    height, width, _ = decoded(file).shape
    return jpeg_item(manifest, file, width, height)


@pytest.mark.parametrize("count", [1, 3, 32])
@pytest.mark.parametrize("rule", ["stretch", "letterbox", "top-left"])
def test_resize_agrees_with_its_twin(count, rule):
    manifest, random = manifest_of(150, 100, rule), np.random.default_rng(count)
    items = []
    for index in range(count):
        width, height = random.choice([1, 2, 37, 100, 200, 300, 641], 2).tolist()
        item = pixel_item(manifest, random.integers(0, 256, (height, width, 3), np.uint8))
        items.append(turned(manifest, item, 1 + (index + count) % 8, cropped=index % 3 == 2))
    statuses, pixels = loading(manifest)(items)
    assert statuses == [Status.OK] * count
    assert np.abs(pixels - on_cpu(manifest, items)).max() <= 1


def test_an_empty_row_fails_alone():
    manifest = manifest_of(64, 48)
    items = [pixel_item(manifest, jpegs.picture(seed, 64, 48)) for seed in range(3)]
    statuses, pixels = loading(manifest)([items[0], items[1]._replace(data=b""), items[2]])
    assert statuses == [Status.OK, Status.BAD_ROW, Status.OK]
    assert (pixels[::2] == on_cpu(manifest, items[::2])).all()
    assert (pixels[1] == manifest.padding).all()


def test_without_a_decoder_pixels_are_asked_for():
    manifest = manifest_of(64, 48)
    item = jpeg_item(manifest, jpegs.encode(jpegs.picture(0, 64, 48)), 64, 48)
    assert loading(manifest, "cpu")([item])[0] == [Status.SEND_PIXELS]


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (17, 9), (333, 251), (1920, 1080)])
def test_every_kind_of_file_decodes_as_libjpeg_does(decoder, size):
    manifest, files = manifest_of(*size), list(jpegs.every_kind(*size))
    statuses, pixels = loading(manifest, decoder)([jpeg_item(manifest, f, *size) for f in files])
    assert statuses == [Status.OK] * len(files)
    for file, image in zip(files, pixels, strict=True):
        assert cv2.absdiff(image, decoded(file)).max() <= TOLERANCES[decoder]


def test_real_photos_of_mixed_sizes_decode_as_libjpeg_does(decoder, shared):
    """Each is placed at its own size, so that no resizing hides a wrong pixel."""
    manifest = manifest_of(640, 640)
    load, paths = loading(manifest, decoder), sorted((shared / "coco" / "images").iterdir())
    for start in range(0, len(paths), 50):
        items = [item_of(manifest, path.read_bytes()) for path in paths[start : start + 50]]
        statuses, pixels = load([item._replace(placement=item.crop) for item in items])
        assert statuses == [Status.OK] * len(items)
        for item, image in zip(items, pixels, strict=True):
            difference = cv2.absdiff(image[: item.height, : item.width], decoded(item.data))
            assert difference.max() <= TOLERANCES[decoder]


def test_files_are_turned_and_resized_as_pixels_are(decoder):
    manifest, items = manifest_of(150, 100, "letterbox"), []
    for index, file in enumerate(jpegs.every_kind(333, 251)):
        pair = (item_of(manifest, file), pixel_item(manifest, decoded(file)))
        items += [turned(manifest, item, 1 + index % 8, cropped=index % 3) for item in pair]
    statuses, pixels = loading(manifest, decoder)(items)
    assert statuses == [Status.OK] * len(items)
    assert np.abs(pixels[::2].astype(int) - pixels[1::2]).max() <= TOLERANCES[decoder]


def test_tiles_share_one_decode_and_large_images_split_a_batch(decoder):
    manifest, size = manifest_of(64, 64), (6000, 5000)
    file = jpegs.encode(cv2.resize(jpegs.picture(0, 600, 500), size), "444")
    whole, load = jpeg_item(manifest, file, *size), loading(manifest, decoder)
    crops = [Rect(700 * i, 500 * i, 640, 640) for i in range(8)]
    statuses, pixels = load([whole._replace(crop=crop) for crop in crops])
    raw = pixel_item(manifest, decoded(file))
    assert statuses == [Status.OK] * 8
    assert np.abs(pixels - on_cpu(manifest, [raw._replace(crop=c) for c in crops])).max() <= 3
    assert load([whole._replace(data=bytearray(file)) for _ in range(8)])[0] == [Status.OK] * 2


def test_a_file_of_another_size_than_declared_is_refused(decoder):
    manifest, file = manifest_of(64, 48), jpegs.encode(jpegs.picture(0, 640, 480))
    statuses, _ = loading(manifest, decoder)([jpeg_item(manifest, file, 64, 48)])
    assert statuses == [Status.SEND_PIXELS]


@pytest.mark.parametrize("sampling", [*jpegs.SAMPLINGS, "grey"])
@pytest.mark.parametrize("restart", [0, 7, 5000])
def test_flat_areas_decode_and_shortened_files_do_not(decoder, sampling, restart):
    manifest = manifest_of(1920, 1080)
    file = jpegs.encode(jpegs.with_flat_bars(1920, 1080), sampling, restart)
    items = [jpeg_item(manifest, f, 1920, 1080) for f in (*jpegs.shortened(file), file)]
    statuses, pixels = loading(manifest, decoder)(items)
    assert statuses == [Status.SEND_PIXELS] * 7 + [Status.OK]
    assert (pixels[:7] == manifest.padding).all()
    assert cv2.absdiff(pixels[7], decoded(file)).max() <= TOLERANCES[decoder]


@pytest.mark.parametrize("rounds", [2, pytest.param(105, marks=pytest.mark.slow)])
def test_mutated_files_change_no_good_files_pixels(decoder, rounds):
    """A round is 960 mutated files. Those that the CUDA decoder accepts must be libjpeg's too."""
    size, random, accepted = (120, 88), np.random.default_rng(rounds), 0
    manifest, files = manifest_of(*size), list(jpegs.every_kind(*size))
    load, good = loading(manifest, decoder), [jpeg_item(manifest, file, *size) for file in files]
    _, expected = load(good)
    for index in list(range(len(files))) * rounds:
        items = [good[index]._replace(data=jpegs.mutated(files[index], random)) for _ in range(64)]
        items[::4] = good[:16]
        statuses, pixels = load(items)
        assert statuses[::4] == [Status.OK] * 16
        assert (pixels[::4] == expected[:16]).all()
        for item, status, image in zip(items, statuses, pixels, strict=True):
            if status == Status.OK and item.data not in files:
                accepted += 1
                assert decoder == "engines" or (image == decoded(item.data)).all()
    assert accepted > 100 * rounds


def test_a_damaged_file_never_shows_an_earlier_image(decoder):
    """Whatever is accepted must look the same after a black image as after a white one."""
    size = (333, 251)
    manifest, random = manifest_of(*size), np.random.default_rng(0)
    load, accepted = loading(manifest, decoder), 0
    flats = [jpegs.encode(np.full((251, 333, 3), level, np.uint8), "444") for level in (0, 255)]
    for file in jpegs.every_kind(*size):
        files = [*jpegs.shortened(file), *(jpegs.mutated(file, random) for _ in range(52)), file]
        for start in range(0, len(files), 6):
            items = [jpeg_item(manifest, bytearray(f), *size) for f in files[start : start + 6]]
            seen = []
            for flat in flats:
                load([jpeg_item(manifest, bytearray(flat), *size) for _ in range(32)])
                seen.append(load(items))
            (statuses, after_black), (again, after_white) = seen
            assert statuses == again
            if start == 0:
                assert statuses == [Status.SEND_PIXELS] * 6
            good = np.equal(statuses, Status.OK)
            assert (after_black[good] == after_white[good]).all()
            accepted += good.sum()
        assert good[-1]
        assert cv2.absdiff(after_black[-1], decoded(file)).max() <= TOLERANCES[decoder]
    assert accepted > 100


@pytest.mark.parametrize("spare_mib", [32, 300])
def test_on_a_full_gpu_a_large_photo_fails_no_other(decoder, spare_mib):
    """It fills the GPU, so run it alone. With 300 MiB, it is nvJPEG's own memory that runs out."""
    from cuda.bindings import driver

    from detectd_runtime.gpu import cuda

    manifest, size = manifest_of(64, 64), (9000, 6700)
    load = loading(manifest, decoder)
    small = [item_of(manifest, file) for file in jpegs.every_kind(333, 251)]
    file = jpegs.encode(cv2.resize(jpegs.picture(0, 90, 67), size))
    large = jpeg_item(manifest, file, *size)
    _, expected = load(small)
    free, _ = cuda.check(driver.cuMemGetInfo())
    ballast = cuda.DeviceBuffer(free - (spare_mib << 20))
    for _ in range(2):
        items, statuses, pixels = [*small[:5], large, *small[5:]], [], []
        while len(statuses) < len(items):
            more = load(items[len(statuses) :])
            statuses += more[0]
            pixels += list(more[1])
        assert statuses.pop(5) == Status.SEND_PIXELS or spare_mib > 32
        assert statuses == [Status.OK] * len(small)
        assert np.array_equal(pixels[:5] + pixels[6:], expected)
    del ballast
    assert load([large])[0] == [Status.OK]
