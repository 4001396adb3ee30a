"""One version of one model, as Triton runs it."""

import time
from functools import cached_property
from typing import Any, Literal

from detectd_gateway.errors import Unavailable
from detectd_gateway.triton.batcher import IMAGES_WORTH_A_CALL, IMAGES_WORTH_A_GRPC_CALL, Batcher
from detectd_gateway.triton.channel_pool import ChannelPool
from detectd_gateway.triton.client import TritonClient
from detectd_gateway.triton.plan_caller import PlanCaller
from detectd_gateway.triton.runner_caller import RunnerCaller
from detectd_models.triton_config import MANIFEST
from detectd_runtime import video_wire, wire
from detectd_runtime.geometry import Rect, place
from detectd_runtime.manifest import FORMAT, Manifest

State = Literal["ready", "failed", "unloaded"]

FIRST_IMAGE_SECONDS = 120

# An idle model runs an image once in this many times the time it takes, and is pinged in between.
IDLE_FACTOR = 1000

_MOST_PACKETS = 32  # In one call.


def read_manifest(config: Any) -> Manifest | None:
    """Return the manifest in a Triton configuration, or None for someone else's model."""
    if MANIFEST not in config.parameters:
        return None
    try:
        return Manifest.model_validate_json(config.parameters[MANIFEST].string_value)
    except ValueError:
        return None


class ServedModel:
    def __init__(
        self,
        triton: TritonClient,
        channels: ChannelPool | None,
        version: str,
        manifest: Manifest,
        config: Any,
    ) -> None:
        self.name: str = config.name
        self.version, self.manifest = version, manifest
        self.state: State = "ready"
        self.problem = ""
        self._caller = (
            RunnerCaller(triton, channels, self.name, version, manifest)
            if any(tensor.name == wire.DATA for tensor in config.input)
            else PlanCaller(triton, version, manifest, config)
        )
        worth = IMAGES_WORTH_A_CALL if channels else IMAGES_WORTH_A_GRPC_CALL
        self.queue = Batcher(
            self._caller.call, manifest.max_batch, self.name, version, worth_a_call=worth
        )
        options = wire.Options(confidence=0.5, iou=0.5, max_detections=1)
        whole, placement = Rect(0, 0, 8, 8), place(manifest, 8, 8)
        self._sample = wire.Item(bytes(192), wire.Form.PIXELS, 8, 8, 1, whole, placement, options)

    @property
    def info(self) -> wire.RunnerInfo:
        return self._caller.info

    @cached_property
    def frames(self) -> Batcher[wire.ItemResult]:
        """Frames on the GPU have a queue of their own, so that no photo waits for their calls."""
        name = f"{self.name}/frames"
        return Batcher(self._caller.call, self.manifest.max_batch, name, self.version)

    @cached_property
    def packets(self) -> Batcher[video_wire.Reply]:
        """The queue for the runner's video decoders, if its `info` says that it has any."""
        assert isinstance(self._caller, RunnerCaller)
        return Batcher(self._caller.decode, _MOST_PACKETS, f"{self.name}/packets", self.version)

    @cached_property
    def first_packets(self) -> Batcher[video_wire.Reply]:
        """Packets that set up a decoder take long, so they go alone and hold up no other video."""
        assert isinstance(self._caller, RunnerCaller)
        name = f"{self.name}/first-packets"
        return Batcher(self._caller.decode, 1, name, self.version, most_calls=1)

    def require_ready(self) -> None:
        if self.state != "ready":
            raise Unavailable(f"{self.name} is not ready: {self.problem}")

    async def prove(self) -> None:
        """Run an image, and raise `Unavailable` unless a sound answer comes back."""
        if self.manifest.format > FORMAT:
            raise Unavailable("it was imported by a newer detectd")
        started = time.monotonic()
        try:
            (found,) = await self._caller.call([self._sample], FIRST_IMAGE_SECONDS)
            sound = found.status == wire.Status.OK and len(found.detections) <= 1
        except (KeyError, ValueError):
            sound = False
        if not sound:
            raise Unavailable("tensors do not survive the way through Triton; it needs NumPy 1.26")
        self.queue.pace.record(started, 1)
        self.queue.last_success = started

    async def check(self, trusted: float = 0) -> None:
        """Raise `Unavailable` unless the model works. A success `trusted` seconds old will do."""
        pace, idle = self.queue.pace, time.monotonic() - self.queue.last_success
        if self.state == "ready" and idle < trusted:
            return
        await self._caller.ping(self._sample, pace.patience(1))
        if self.state != "ready" or idle > IDLE_FACTOR * pace.per_image:
            await self.prove()
