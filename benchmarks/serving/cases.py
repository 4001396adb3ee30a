"""The measurements. Each public method of `Cases` is one that the command can run."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from benchmarks.material import CALIBRATION_PHOTOS, DETR, SEG, SPP, TINY, V8N, V8N_INT8
from benchmarks.rig import Rig, System, cpu_seconds
from benchmarks.serving import agreement
from benchmarks.serving.contenders import Contenders, share_of
from detectd.load.chart import chart
from tests import serving

# Seeded weights score high. Over this, a photo has about as many boxes as with trained ones.
SPP_CONFIDENCE = 0.97

# Latency, and accuracy under load, are measured at this share of the peak.
BUSY = 0.7


class Cases:
    """The model is YOLOv4-tiny unless a case names another."""

    def __init__(self, rig: Rig, contenders: Contenders) -> None:
        self._rig, self._contenders = rig, contenders
        self._material, self._figures, self._cores = rig.material, rig.figures, rig.server_cores

    def rest(self) -> None:
        """detectd at its default settings."""
        rig = self._rig
        with self._contenders.untuned("detectd", TINY, rig.detectd(TINY)) as system:
            self._note_decoder("detectd", system)
            self._figures.note("detectd, workers", len(system.server.descendants("worker_main")))
            rig.record("detectd", system)
            rig.record("detectd, open loop", system, rate=BUSY * self._figures.median("detectd"))
            rig.record("detectd, 1080p", system, self._material.full_hd)
            self._cpu_a_request(system)

    def nvjpeg(self) -> None:
        if self._rig.has_gpu("bare nvJPEG"):
            from benchmarks.decoding import nvjpeg_ceiling

            self._figures.add("bare nvJPEG", [nvjpeg_ceiling(self._material.coco)])
            self._figures.add("bare nvJPEG, 1080p", [nvjpeg_ceiling(self._material.full_hd)])

    def decoder(self) -> None:
        """Our CUDA decoder and nvJPEG alone, at the same batch sizes and in turns."""
        if self._rig.has_gpu("the decoders alone"):
            from benchmarks import decoding

            rig, ways = self._rig, decoding.decoders()
            ways.pop("JPEG engines", None)
            photos = decoding.with_sizes(self._material.coco)
            for batch, threads in decoding.LOADS:
                load = (photos, batch, threads, rig.seconds / 4)
                turns = [
                    [decoding.rate(way, *load) for way in ways.values()] for _ in range(rig.repeats)
                ]
                for name, rates in zip(ways, zip(*turns, strict=True), strict=True):
                    self._figures.add(f"{name}, {threads} x batch {batch}", rates)

    def four_cores(self) -> None:
        """As on a GPU with no JPEG engines."""
        for title, settings in {
            "four cores, CUDA decoder": {"jpeg_decoder": "cuda"},
            "four cores, CPU decoding": {"hardware_jpeg": 0},
        }.items():
            with (
                self._figures.surviving(title),
                self._contenders.detectd(title, TINY, self._cores[:4], **settings) as system,
            ):
                self._note_decoder(title, system)
                self._rig.record(title, system)
                self._rig.record(f"{title}, 1080p", system, self._material.full_hd)

    def jpeg_engines(self) -> None:
        """As `rest`, with the JPEG engines in the place of the CUDA decoder."""
        title, start = "detectd, JPEG engines", self._rig.detectd(TINY, jpeg_decoder="engines")
        with self._contenders.untuned(title, TINY, start) as system:
            self._rig.record(title, system)

    def two_services(self) -> None:
        start = self._rig.two_services(TINY)
        with self._contenders.untuned("two services", TINY, start) as system:
            self._rig.record("two services", system)

    def workers(self) -> None:
        counts = {share_of(self._cores, share) for share in (1 / 3, 1 / 2, 2 / 3, 3 / 4, 1)}
        for count in sorted(counts):
            with (
                self._figures.surviving(f"{count} workers"),
                self._rig.running(self._rig.detectd(TINY, workers=count)) as system,
            ):
                self._rig.record(f"{count} workers", system, concurrency=32 * len(self._cores))

    def baseline_a(self) -> None:
        with self._contenders.baseline("A", TINY) as system:
            self._rig.record("A", system)

    def baseline_b(self) -> None:
        with self._contenders.baseline("B", TINY) as system:
            self._rig.record("B", system)
            self._rig.record("B, 1080p", system, self._material.full_hd)
            self._rig.record("B, one at a time", system, concurrency=1)
        with self._contenders.baseline("B", TINY, self._cores[:4]) as system:
            self._rig.record("B, four cores", system)

    def baseline_c(self) -> None:
        with self._contenders.baseline("C", TINY) as system:
            self._rig.record("C", system)
            self._rig.record("C, 1080p", system, self._material.full_hd)

    def protocols(self) -> None:
        """The other ways to send photos, and latency and accuracy from no load to nearly all."""
        rig = self._rig
        self._bare_engine("bare engine", TINY)
        with self._contenders.detectd("detectd, tuned", TINY) as system:
            rig.record("detectd, tuned", system)
            rig.record("detectd, batch route", system, model=TINY, batch=32, concurrency=32)
            rig.record("detectd, stream", system, url=system.grpc, stream=True, concurrency=512)
            rig.record("detectd, one at a time", system, concurrency=1)
            peak = self._figures.median("detectd, tuned")
            self._figures.note("AP under load", self._accuracy_under_load(system, peak))
            sweep = [
                rig.load(system, rate=share * peak, duration=rig.seconds / 2)
                for share in (0.1, 0.3, 0.5, 0.7, 0.85)
            ]
        picture = chart(sweep, "YOLOv4-tiny over REST, open loop")
        self._figures.file.with_name("latency.svg").write_text(picture)

    def yolov8n(self) -> None:
        rig, surviving = self._rig, self._figures.surviving
        with surviving("YOLOv8n"), self._contenders.detectd("YOLOv8n", V8N) as system:
            rig.record("YOLOv8n", system)
            rig.record("YOLOv8n, one at a time", system, concurrency=1)
            accuracy = self._accuracy_under_load(system, self._figures.median("YOLOv8n"))
            self._figures.note("YOLOv8n, AP under load", accuracy)
        title = "YOLOv8n without passes"
        with surviving(title), self._contenders.detectd(title, V8N, passes=0) as system:
            rig.record(title, system)
        for kind in "CBA":
            with surviving(f"{kind}, YOLOv8n"), self._contenders.baseline(kind, V8N) as system:
                rig.record(f"{kind}, YOLOv8n", system)

    def int8(self) -> None:
        """The CPU serves the same stored model in FP32."""
        rig, title = self._rig, "YOLOv8n in INT8"
        with rig.running(rig.detectd(V8N_INT8, workers=share_of(self._cores, 1 / 2))) as system:
            rig.record(title, system, concurrency=32 * len(self._cores))
            peak = self._figures.median(title)
            accuracy = self._accuracy_under_load(system, peak, CALIBRATION_PHOTOS)
            self._figures.note(f"{title}, AP under load", accuracy)
        with rig.running(rig.detectd(V8N_INT8, device="cpu")) as system:
            accuracy = self._accuracy(system, CALIBRATION_PHOTOS)
            self._figures.note("YOLOv8n in FP32, AP on the same photos", accuracy)

    def masks(self) -> None:
        options, title = {"masks": "rle"}, "YOLOv8n-seg with masks"
        with self._contenders.detectd(title, SEG, options=options) as system:
            self._rig.record(title, system, options=options)
        with self._contenders.baseline("A", SEG, options=options) as system:
            self._rig.record(f"A, {title}", system, options=options)

    def detr(self) -> None:
        rig = self._rig
        self._bare_engine("bare engine, DETR", DETR)
        with rig.running(rig.detectd(DETR, workers=share_of(self._cores, 1 / 3))) as system:
            rig.record("DETR", system, concurrency=128, duration=2 * rig.seconds)

    def large(self) -> None:
        rig, options = self._rig, {"confidence": SPP_CONFIDENCE}
        self._bare_engine("bare engine, YOLOv3-SPP", SPP, **options)
        with rig.running(rig.detectd(SPP, workers=share_of(self._cores, 1 / 3))) as system:
            found = agreement.collect(system.http, self._material.coco[:30], options)
            self._figures.note("YOLOv3-SPP, detections an image", sum(map(len, found)) / len(found))
            # Replies come a few full batches at a time, so it takes longer to count them fairly.
            load = {"concurrency": 768, "duration": 2 * rig.seconds, "warmup": rig.seconds / 2}
            rig.record("YOLOv3-SPP", system, options=options, **load)

    def _bare_engine(self, name: str, model: str, **options: float) -> None:
        """Full batches of real photos, already on the GPU, as a CUDA graph."""
        if self._rig.has_gpu(name):
            with self._figures.surviving(name):
                from benchmarks.engines.timing import Timed, side_by_side

                plan = self._material.plan(model).read_bytes()
                manifest = self._material.model(model).manifest
                engine = Timed(plan, manifest, self._material.coco, manifest.max_batch, **options)
                self._figures.add(name, [engine.batch / side_by_side([engine])[0] * 1e6])

    def _note_decoder(self, title: str, system: System) -> None:
        model = httpx.get(f"{system.http}/v1/models/{TINY}").raise_for_status().json()
        self._figures.note(f"{title}, JPEG decoder", model["jpeg_decoder"])

    def _cpu_a_request(self, system: System) -> None:
        """At the peak. These runs have no warm-up, so that every request is counted."""
        runners = system.server.descendants("triton_python_backend_stub")
        tritons = system.server.descendants("bin/tritonserver")
        others = {*system.server.descendants(), psutil.Process(system.server.process.pid)}
        groups = {"runner": runners, "Triton": tritons, "gateway": others - {*runners, *tritons}}
        if not all(groups.values()):
            raise RuntimeError(f"some of the server's processes were not found: {groups}")
        times = {name: [] for name in groups}
        for _ in range(self._rig.repeats):
            before = {name: cpu_seconds(group) for name, group in groups.items()}
            requests = self._rig.load(system, warmup=0).requests
            for name, group in groups.items():
                times[name].append(1000 * (cpu_seconds(group) - before[name]) / requests)
        for name, values in times.items():
            self._figures.add(f"{name}, CPU ms a request", values)

    def _accuracy_under_load(self, system: System, peak: float, skipped: int = 0) -> float:
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(self._rig.load, system, rate=BUSY * peak, duration=4, warmup=0)
            accuracy = self._accuracy(system, skipped)
        load.result()
        return accuracy

    def _accuracy(self, system: System, skipped: int) -> float:
        """Return the AP on the photos after the first `skipped`."""
        command = [*serving.DETECTD, "eval", "--json", "--url", system.http]
        command += [self._material.annotations(skipped), self._material.data / "coco/images"]
        return float(json.loads(subprocess.check_output(command))["box"]["ap"])
