"""Calls to a model of the GPU or CPU runner, which takes image bytes and a table."""

from collections.abc import Sequence

from detectd_gateway.triton import inference
from detectd_gateway.triton.channel_pool import ChannelPool, Fallback
from detectd_gateway.triton.client import Superseded, TritonClient
from detectd_gateway.triton.inference import Buffer, Input
from detectd_runtime import video_wire, wire
from detectd_runtime.manifest import Manifest


class RunnerCaller:
    info: wire.RunnerInfo  # Known from the first reply on.

    def __init__(
        self,
        triton: TritonClient,
        channels: ChannelPool | None,
        name: str,
        version: str,
        manifest: Manifest,
    ) -> None:
        self._triton, self._channels, self._manifest = triton, channels, manifest
        self._model = name, version
        self._runner = b""

    async def call(self, items: Sequence[wire.Item], seconds: float) -> list[wire.ItemResult]:
        return wire.unpack_results(self._manifest, items, await self._exchange(items, seconds))

    async def decode(self, packets: Sequence[wire.Item], seconds: float) -> list[video_wire.Reply]:
        lines = (await self._exchange(packets, seconds)).split(b"\n")
        return [video_wire.Reply.model_validate_json(line) for line in lines]

    async def _exchange(self, items: Sequence[wire.Item], seconds: float) -> bytes:
        buffers, offsets, size = lay_out(items)
        table = wire.pack_table(self._manifest, items, offsets)
        if not self._channels:
            outputs = await self._by_grpc(table, buffers, size, seconds)
        else:
            outcome = await self._channels.infer(self._model, table, buffers, size, seconds)
            if isinstance(outcome, Fallback):
                # This raises if the fault is Triton's, and then there was no fallback to report.
                outputs = await self._by_grpc(table, buffers, size, seconds)
                self._channels.report(outcome)
            else:
                outputs = outcome
        if outputs[wire.RUNNER] != self._runner:
            self._read_runner_info(outputs[wire.RUNNER])
        return outputs[wire.FOUND]

    async def ping(self, image: wire.Item, seconds: float) -> None:
        """Send a row that the runner refuses at once, unless it is dead or has lost its GPU."""
        await self.call([image._replace(orientation=0)], seconds)

    async def _by_grpc(
        self, table: bytes, buffers: list[Buffer], size: int, seconds: float
    ) -> dict[str, bytes]:
        inputs = [
            Input(wire.TABLE, "UINT8", (1, len(table)), [table]),
            Input(wire.DATA, "UINT8", (1, size), buffers),
        ]
        request = inference.encode(*self._model, inputs)
        reply = await self._triton.call("ModelInfer", request, seconds)
        names = [tensor.name for tensor in reply.outputs]
        return dict(zip(names, reply.raw_output_contents, strict=True))

    def _read_runner_info(self, runner: bytes) -> None:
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
