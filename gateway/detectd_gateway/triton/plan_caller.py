"""Calls to a `tensorrt_plan` model, which takes the graph's own tensors."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from detectd_gateway.triton import inference
from detectd_gateway.triton.client import TritonClient
from detectd_gateway.triton.runner_caller import lay_out
from detectd_runtime import host_tensors, wire
from detectd_runtime.manifest import Manifest
from detectd_runtime.results import Results, asking

_ADVICE = {
    "plugin": "A plugin that the plan needs is missing: start Triton with "
    "--backend-config=tensorrt,plugins= and the path of libdetectd_plugins.so.",
    "version": "The plan was built by another TensorRT or for another GPU: "
    "run `detectd plan` with this Triton's TensorRT, on its GPU.",
}


class PlanCaller:
    def __init__(self, triton: TritonClient, version: str, manifest: Manifest, config: Any) -> None:
        self.info = wire.RunnerInfo(
            device="gpu",
            precision=manifest.precision,
            decodes_jpeg=False,
            jpeg_decoder="cpu",
            max_batch=manifest.max_batch,
        )
        self._triton, self._manifest = triton, manifest
        self._name, self._version = config.name, version
        self._inputs = [tensor.name for tensor in config.input]
        self._outputs = [tensor.name for tensor in config.output]

    async def call(self, items: Sequence[wire.Item], seconds: float) -> list[wire.ItemResult]:
        rows, request = await asyncio.to_thread(self._prepare, items)
        reply = await self._triton.call("ModelInfer", request, seconds)
        outputs = {
            tensor.name: np.frombuffer(raw, triton_to_np_dtype(tensor.datatype)).reshape(
                tensor.shape
            )
            for tensor, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
        }
        (found,) = Results.from_outputs(self._manifest, rows, outputs).pack([len(rows)])
        return wire.unpack_results(self._manifest, items, found)

    async def ping(self, image: wire.Item, seconds: float) -> None:
        await self.call([image], seconds)

    def _prepare(self, items: Sequence[wire.Item]) -> tuple[Any, bytes]:
        buffers, offsets, _ = lay_out(items)
        table = wire.pack_table(self._manifest, items, offsets)
        rows = np.frombuffer(table, wire.row_type(self._manifest.filter_words))
        feeds = host_tensors.feeds(self._manifest, np.frombuffer(b"".join(buffers), np.uint8), rows)
        inputs = [_input(name, feeds[name]) for name in self._inputs]
        unwanted = {field.kind for field in self._manifest.fields if not asking(field, rows).any()}
        outputs = [name for name in self._outputs if name not in unwanted]
        return rows, inference.encode(self._name, self._version, inputs, outputs)


def _input(name: str, array: NDArray[Any]) -> inference.Input:
    content = np.ascontiguousarray(array).data.cast("B")
    return inference.Input(name, np_to_triton_dtype(array.dtype), array.shape, [content])


def explain_refusal(reason: str) -> str | None:
    """Turn Triton's reason for not loading a plan into advice. Other reasons give None."""
    # When it completes a configuration, as it does by default, Triton drops TensorRT's own words.
    _, refused, said = reason.partition("unable to create TensorRT engine")
    if not refused and "unable to load plan file" not in reason:
        return None
    causes = [advice for word, advice in _ADVICE.items() if word in said.lower()]
    advice = causes[0] if causes else " Or: ".join(_ADVICE.values())
    return f"{advice} Triton says: {reason}"
