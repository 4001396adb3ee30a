"""The class that Triton's Python backend loads. Every stored model's `model.py` imports it."""

import contextlib
import json
import os
import re
import traceback
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from detectd_runtime import batch_sizes, device, jpeg_decoder, progress, wire
from detectd_runtime.batch import Call
from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.manifest import Manifest, Precision
from detectd_runtime.probe import probe
from detectd_runtime.regions import Regions
from detectd_runtime.runner import Runner
from detectd_runtime.watchdog import Watched

__all__ = ["TritonPythonModel"]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        folder = Path(args["model_repository"], args["model_version"])
        self._manifest = Manifest.read(folder)
        self._row = wire.row_type(self._manifest.filter_words)
        self._regions = Regions()
        self._record_batch = batch_sizes.recorder(args["model_name"], args["model_version"])
        choice = device.choose(_requested_device(args))
        self._runner, precision, max_batch = _open_runner(choice, folder, self._manifest, args)
        # A model that cannot run must fail to load, so that its last version goes on serving.
        self._runner.submit(probe(self._manifest)).result()
        info = wire.RunnerInfo(
            device=choice.device,
            precision=precision,
            decodes_jpeg=self._runner.jpeg_decoder != "cpu",
            jpeg_decoder=self._runner.jpeg_decoder,
            fingerprint=wire.fingerprint(self._manifest),
            max_batch=max_batch,
            # Triton gives a call to any instance, and only one of them would have the video.
            decodes_video=self._runner.videos is not None and _instances(args) == 1,
        )
        self._info = info.model_dump_json().encode()

    def execute(self, requests: list[Any]) -> list[Any] | None:
        """Return once there is room for another batch, which Triton gathers meanwhile."""
        images, calls = [], []
        for request in requests:
            call = self._read(request)
            if self._runner.videos and call.table["form"][:1].tolist() == [wire.Form.PACKET]:
                self._runner.videos.submit(call).add_done_callback(partial(self._send, [request]))
            else:
                images.append(request)
                calls.append(call)
        if not calls:
            return None
        # A health check's row has no orientation, and is not run.
        if any(call.table["orientation"].any() for call in calls):
            self._record_batch(sum(len(call.table) for call in calls))
        replies = self._runner.submit(calls)
        if replies.done() and len(images) == len(requests):
            return self._responses(requests, replies)
        replies.add_done_callback(partial(self._send, images))
        return None

    def finalize(self) -> None:
        self._runner.close()

    def _send(self, requests: list[Any], replies: Future[list[bytes]]) -> None:
        responses = self._responses(requests, replies)
        for request, response in zip(requests, responses, strict=True):
            # Triton raises for a caller that it has lost, and the others still want their replies.
            with contextlib.suppress(triton.TritonModelException):
                sender = request.get_response_sender()
                sender.send(response, triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _responses(self, requests: list[Any], replies: Future[list[bytes]]) -> list[Any]:
        try:
            return list(map(self._respond, requests, replies.result()))
        except Exception as error:
            traceback.print_exc()
            failure = triton.TritonError(f"{type(error).__name__}: {error}")
            return [triton.InferenceResponse([], failure) for _ in requests]

    def _read(self, request: Any) -> Call:
        """A table that is of no use counts as empty."""
        table, region = _input(request, wire.TABLE), self._regions.find(request.parameters())
        if len(table) % self._row.itemsize or (region is not None and not len(region)):
            table = table[:0]
        return Call(_input(request, wire.DATA) if region is None else region, table.view(self._row))

    def _respond(self, request: Any, found: bytes) -> Any:
        if not found:
            message = f"{wire.TABLE} must hold one or more rows of {self._row.itemsize} bytes"
            error = triton.TritonError(message, triton.TritonError.INVALID_ARG)
            return triton.InferenceResponse([], error)
        outputs = [_output(wire.FOUND, found)]
        if wire.RUNNER in request.requested_output_names():
            outputs.append(_output(wire.RUNNER, self._info))
        return triton.InferenceResponse(outputs)


def _requested_device(args: dict[str, str]) -> str:
    parameter = json.loads(args["model_config"]).get("parameters", {}).get(device.PARAMETER)
    return str(parameter["string_value"]) if parameter else os.environ.get("DETECTD_DEVICE", "auto")


def _instances(args: dict[str, str]) -> int:
    return sum(group["count"] for group in json.loads(args["model_config"])["instance_group"])


def _open_runner(
    choice: device.Choice, folder: Path, manifest: Manifest, args: dict[str, str]
) -> tuple[Runner, Precision, int | None]:
    """Return the runner, with the precision that it really has and its engine's largest batch."""
    if choice.device == "cpu":
        return CpuRunner(folder, manifest, _instances(args)), "fp32", None

    from detectd_runtime.gpu import engine_cache, pruning
    from detectd_runtime.gpu.runner import GpuRunner

    # Triton ends an instance's name with its number.
    number = int(re.findall(r"\d+", args["model_instance_name"])[-1])
    plan = engine_cache.ensure(folder, number % choice.gpus, retry_full_batch=False)
    pruning.keep_until_exit(plan.path)
    runner = GpuRunner(plan.path.read_bytes(), manifest)
    progress.say(f"{args['model_name']}: {jpeg_decoder.DESCRIPTIONS[runner.jpeg_decoder]}")
    return Watched(runner, probe(manifest)), plan.precision, plan.max_batch


def _input(request: Any, name: str) -> Any:
    return triton.get_input_tensor_by_name(request, name).as_numpy().reshape(-1)


def _output(name: str, content: bytes) -> Any:
    return triton.Tensor(name, np.frombuffer(content, np.uint8)[None])
