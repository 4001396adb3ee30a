"""Calls to a model of the GPU or CPU runner, which takes image bytes and a table."""

from collections.abc import Sequence
from typing import Any

from tritonclient.grpc import service_pb2 as messages

from detectd_gateway.errors import Unavailable
from detectd_gateway.triton.connection import Connection, Stalled, Superseded
from detectd_gateway.triton.regions import REGION_BYTES, Region, Regions
from detectd_runtime import wire
from detectd_runtime.manifest import Manifest

Buffer = bytes | memoryview


class RunnerCaller:
    info: wire.RunnerInfo  # Known from the first reply on.

    def __init__(
        self,
        connection: Connection,
        regions: Regions | None,
        name: str,
        version: str,
        manifest: Manifest,
    ) -> None:
        self._connection, self._regions, self._manifest = connection, regions, manifest
        self._runner = b""
        inputs = [
            {"name": tensor, "datatype": "UINT8", "shape": [1, 0]}
            for tensor in (wire.TABLE, wire.DATA)
        ]
        # Parsing this is several times quicker than building a message field by field.
        self._template = messages.ModelInferRequest(
            model_name=name,
            model_version=version,
            inputs=inputs,
            outputs=[{"name": wire.FOUND}, {"name": wire.RUNNER}],
        ).SerializeToString()

    async def call(self, items: Sequence[wire.Item], seconds: float) -> list[wire.Found]:
        buffers, offsets, size = lay_out(items)
        request = messages.ModelInferRequest.FromString(self._template)
        table = wire.pack_table(self._manifest, items, offsets)
        request.raw_input_contents.append(table)
        request.inputs[0].shape[1] = len(table)
        request.inputs[1].shape[1] = size

        reply = await self._send_shared(request, buffers, size, seconds)
        if reply is None:
            request.raw_input_contents.append(b"".join(buffers))
            reply = await self._connection.call("ModelInfer", request, seconds)

        found, runner = reply.raw_output_contents
        if reply.outputs[0].name != wire.FOUND:
            found, runner = runner, found
        if runner != self._runner:
            self._meet(runner)
        return wire.unpack_found(self._manifest, items, found)

    async def pulse(self, image: wire.Item, seconds: float) -> None:
        """Send a row that the runner refuses at once, unless it is dead or has lost its GPU."""
        await self.call([image._replace(orientation=0)], seconds)

    async def _send_shared(
        self, request: Any, buffers: list[Buffer], size: int, seconds: float
    ) -> Any:
        """Return Triton's reply, or None if the bytes have to travel in the request after all."""
        if self._regions is None or size > REGION_BYTES:
            return None
        region = await self._regions.take()
        if region is None:
            return None
        _fill(region, buffers)
        parameters = request.inputs[1].parameters
        parameters["shared_memory_region"].string_param = region.name
        parameters["shared_memory_byte_size"].int64_param = size
        try:
            reply = await self._connection.call_once("ModelInfer", request, seconds)
        except BaseException as error:
            self._regions.retire(region)
            if isinstance(error, Stalled) or not isinstance(error, Unavailable):
                raise
            parameters.clear()
            return None
        self._regions.give_back(region)
        return reply

    def _meet(self, runner: bytes) -> None:
        """A version's number can come back with other labels, so each reply proves its manifest."""
        info = wire.RunnerInfo.model_validate_json(runner)
        if info.fingerprint != wire.fingerprint(self._manifest):
            raise Superseded("the model that Triton ran is not the one in its configuration")
        self.info, self._runner = info, runner


def lay_out(items: Sequence[wire.Item]) -> tuple[list[Buffer], list[int], int]:
    """Return the buffers to send, each item's offset and their size. Tiles share one buffer."""
    buffers: list[Buffer] = []
    offsets = []
    start = end = 0
    for item in items:
        if not buffers or item.data is not buffers[-1]:
            buffers.append(item.data)
            start, end = end, end + len(item.data)
        offsets.append(start)
    return buffers, offsets, end


def _fill(region: Region, buffers: list[Buffer]) -> None:
    region.memory.seek(0)
    for buffer in buffers:
        region.memory.write(buffer)
