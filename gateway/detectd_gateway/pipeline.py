"""One request, whatever its protocol: admit it, look at the image, run it, describe the result."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from detectd.options import Options
from detectd_gateway import metrics, options, tiles
from detectd_gateway.errors import RequestError, TooLarge, Unavailable
from detectd_gateway.images import decoding, items, jpeg
from detectd_gateway.images.header import Header
from detectd_gateway.images.items import GpuFrame
from detectd_gateway.images.orientation import Pixels
from detectd_gateway.images.threads import Group, Threads
from detectd_gateway.results import Json, Seen, describe
from detectd_gateway.settings import Settings
from detectd_gateway.trace import Trace
from detectd_gateway.triton import Catalog, ServedModel, Superseded
from detectd_runtime import wire
from detectd_runtime.fields.base import WindowedField
from detectd_runtime.geometry import Rect
from detectd_runtime.manifest import Manifest

# A file, or a frame of a video.
Image = bytes | Pixels | GpuFrame

# JPEG's own limit. Decoders and masks spend memory on each row or column, however short it is.
_MAX_SIDE = 65_535
# 16-bit RGBA. An image of larger pixels may have fewer of them.
_MAX_PIXEL_BYTES = 8
# How many new versions of its model may come while one request runs.
_MOST_SWAPS = 4
# Work is counted in pixels decoded. Up to this much, a thread costs more than the event loop loses.
_MOST_INLINE_WORK = 1_000_000
# Enlarging a mask visits few of the image's pixels, so this many of them cost one decoded pixel.
_PLANE_PIXELS_A_PIXEL = 40


class Pipeline:
    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self._catalog, self._settings = catalog, settings
        self._threads = Threads()
        self._resolve = options.Resolver()
        self._images = self._tiles = 0  # Being worked on.

    @property
    def images_at_once(self) -> int:
        """How many of a batch or a stream keep the device busy, and leave room for others."""
        return 64 if any(model.info.device == "gpu" for model in self._catalog.models()) else 8

    async def detect(self, name: str | None, query: Options, image: bytes, trace: Trace) -> Json:
        """Return a `schema.Result`. With no name, the default model gives it."""
        model = self._admit(name, query, trace)
        self._images += 1
        try:
            return await self._detect(model, query, image, trace)
        finally:
            self._images -= 1

    async def detect_batch(
        self, name: str, query: Options, images: Sequence[bytes], trace: Trace
    ) -> list[Json | RequestError]:
        """A bad image fails alone. Bad options or a busy server fail the whole batch."""
        _, side = self._resolve(query, self._admit(name, query, trace).manifest)
        outcomes: dict[int, Json | RequestError] = {}
        waiting = enumerate(images)

        async def work() -> None:
            for index, image in waiting:
                try:
                    outcomes[index] = await self._detect(self._catalog.get(name), query, image)
                except Unavailable:
                    raise
                except RequestError as error:
                    outcomes[index] = error.with_traceback(None)

        at_once = 1 if side else min(len(images), self.images_at_once)
        with Group().joined():
            tasks = [asyncio.create_task(work()) for _ in range(at_once)]
        self._images += at_once
        try:
            await asyncio.gather(*tasks)
        finally:
            self._images -= at_once
            for task in tasks:
                task.cancel()
        trace.mark(b"detect")
        return [outcomes[index] for index in range(len(images))]

    async def detect_pixels(self, name: str, query: Options, pixels: Pixels | GpuFrame) -> Json:
        """As `detect`, for an image that is already decoded, such as a frame of a video.

        It is not checked for size or refused for overload, so the caller has to bound both.
        """
        return await self._detect(self._catalog.get(name), query, pixels)

    async def with_pixels(self, image: bytes, use: Callable[[Pixels], bytes]) -> bytes:
        """Decode an image as for a model, within the same limits, and `use` it on that thread."""
        self._check_room()
        header = await self._read_header(image)
        self._check_size(header)
        return await self._threads.run(header.work, lambda: use(decoding.decode(image, header)))

    def _admit(self, name: str | None, query: Options, trace: Trace) -> ServedModel:
        """Return the request's model, unless the request would have to wait too long."""
        model = self._catalog.get(name)
        trace.model = model.name
        has_tiles = bool(query.get("tile"))
        self._check_room(has_tiles)
        model.queue.check_room(has_tiles)
        return model

    def _check_room(self, has_tiles: bool = False) -> None:
        """Tiles count only against a request for more, so that they keep no single image out."""
        pending = self._images + has_tiles * self._tiles
        if pending >= self._settings.max_pending or self._threads.overloaded:
            raise Unavailable("the server is overloaded: too many images are waiting")

    async def _detect(
        self,
        model: ServedModel,
        query: Options,
        image: Image,
        trace: Trace | None = None,
        swaps_left: int = _MOST_SWAPS,
    ) -> Json:
        """The images of a batch or a video have no trace of their own."""
        model.require_ready()
        manifest = model.manifest
        run_options, side = self._resolve(query, manifest)

        # Look at the image. Only its header is read, so one that is too large costs nothing.
        if isinstance(image, bytes):
            header = await self._read_header(image)
            self._check_size(header)
        elif isinstance(image, GpuFrame):
            header = image.header
        else:
            header = Header(width=image.shape[1], height=image.shape[0])
        tile_count = self._count_tiles(header, side) if side else 0

        self._tiles += tile_count
        try:
            crops = await self._run(model, image, header, side, run_options, trace)
            width, height = crops[0].crop[2:]
            work = _work_to_describe(manifest, crops)
            if work > _MOST_INLINE_WORK or len(crops) > 1:
                detections = await self._threads.run(
                    work, partial(describe, manifest, query, crops)
                )
            else:
                detections = describe(manifest, query, crops)
            return {
                "model": model.name,
                "version": model.version,
                "image": {"width": width, "height": height},
                "detections": detections,
            }
        except Superseded:
            if not swaps_left:
                raise
        finally:
            self._tiles -= tile_count

        # A new version took the model's place. Its labels or input size may differ, so start over.
        model = await self._catalog.successor(model)
        return await self._detect(model, query, image, trace, swaps_left - 1)

    async def _read_header(self, image: bytes) -> Header:
        if image.startswith(jpeg.MAGIC):
            return jpeg.read_header(image)
        return await self._threads.run(len(image), partial(decoding.read_header, image))

    def _check_size(self, header: Header) -> None:
        width, height, limits = header.width, header.height, self._settings
        if width * height > limits.max_pixels:
            raise TooLarge(
                f"the image has {width} x {height} pixels, "
                f"over the limit of {limits.max_megapixels:g} megapixels"
            )
        if max(width, height) > _MAX_SIDE:
            raise TooLarge(
                f"the image has {width} x {height} pixels, over the limit of {_MAX_SIDE} on a side"
            )
        if header.samples_bytes > _MAX_PIXEL_BYTES * limits.max_pixels:
            raise TooLarge(
                f"the image's samples take {header.samples_bytes} bytes, over the limit of "
                f"{_MAX_PIXEL_BYTES} for each pixel of {limits.max_megapixels:g} megapixels"
            )

    def _count_tiles(self, header: Header, side: int) -> int:
        count, limit = tiles.count(header.width, header.height, side), self._settings.max_tiles
        if count > limit:
            raise TooLarge(
                f"tile: a side of {side} cuts this image into {count} tiles, "
                f"over the limit of {limit}"
            )
        return count

    async def _run(
        self,
        model: ServedModel,
        image: Image,
        header: Header,
        side: int,
        run_options: wire.Options,
        trace: Trace | None,
    ) -> list[Seen]:
        """Send a JPEG or a frame as it is if the runner can read it, and otherwise its pixels."""
        manifest, found, decoder = model.manifest, None, "gpu"
        if (isinstance(image, GpuFrame) and model.info.decodes_video) or (
            header.decoder == "gpu" and model.info.decodes_jpeg and isinstance(image, bytes)
        ):
            crops = tiles.crops(*header.upright, side)
            sent = items.for_the_gpu(manifest, image, header, crops, run_options)
            queue = model.frames if isinstance(image, GpuFrame) else model.queue
            found = await queue.submit(sent)
        if found is None or any(each.status is wire.Status.SEND_PIXELS for each in found):
            decode = partial(_decode_and_resize, manifest, image, header, side, run_options)
            crops, sent = await self._threads.run(header.work, decode)
            if trace:
                trace.mark(b"decode")
            model.require_ready()
            found, decoder = await model.queue.submit(sent), "cpu"
        if trace:
            trace.mark(b"infer")
        seen = []
        for crop, item, each in zip(crops, sent, found, strict=True):
            if each.status is not wire.Status.OK:
                raise RuntimeError(f"the runner answered {each.status.name} to {item[1:]}")
            seen.append(Seen(crop, item.placement, each))
        metrics.count_image(model.name, decoder)
        return seen


def _decode_and_resize(
    manifest: Manifest, image: Image, header: Header, side: int, run_options: wire.Options
) -> tuple[list[Rect], list[wire.Item]]:
    if isinstance(image, GpuFrame):
        image = image.pixels()
    pixels = decoding.decode(image, header) if isinstance(image, bytes) else image
    crops = tiles.crops(pixels.shape[1], pixels.shape[0], side)
    return crops, items.resized(manifest, pixels, crops, run_options)


def _work_to_describe(manifest: Manifest, crops: Sequence[Seen]) -> int:
    """Only masks count. Each is enlarged to its crop's width, with at least the input's rows."""
    pixels = 0
    for field in manifest.fields:
        if isinstance(field, WindowedField):
            for crop, _, result in crops:
                planes = len(result.fields.get(field.kind, ()))
                pixels += planes * crop.width * max(crop.height, manifest.height)
    return pixels // _PLANE_PIXELS_A_PIXEL
