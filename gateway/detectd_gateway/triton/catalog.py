"""The models that a worker serves, kept in step with Triton."""

import asyncio
import contextlib
import itertools
import logging
from typing import Any

from detectd import schema
from detectd_gateway.errors import NoSuchModel, Unavailable
from detectd_gateway.triton.channel_pool import ChannelPool
from detectd_gateway.triton.client import Listing, Superseded, TritonClient, Unreachable
from detectd_gateway.triton.model import ServedModel, State, read_manifest
from detectd_gateway.triton.plan_caller import explain_refusal
from detectd_models import triton_config

POLL_SECONDS = 1
POLLS_PER_CHECK = 2

log = logging.getLogger(__name__)


class Catalog:
    """`channels` are given when Triton is our own, and then every model in it should be ready."""

    def __init__(
        self, triton: TritonClient, default: str | None = None, channels: ChannelPool | None = None
    ) -> None:
        self._triton, self._default, self._channels = triton, default, channels
        self._models: dict[str, ServedModel] = {}
        self._marked_default: str | None = None  # By `detectd triton`, in its configuration.
        self._index: dict[str, Listing] | None = None  # None while Triton cannot be reached.
        self._foreign: set[tuple[str, str | None]] = set()
        self._problems: dict[str, str] = {}
        self._updates: dict[str, asyncio.Task[None]] = {}

    @property
    def default_name(self) -> str | None:
        marked = self._marked_default if self._marked_default in self._models else None
        return self._default or marked or min(self._models, default=None)

    @property
    def ready(self) -> bool:
        """Whether inference works. Whoever runs an outside Triton is free to unload a model."""
        states = {model.state for model in self._models.values()}
        allowed = {"ready"} if self._channels else {"ready", "unloaded"}
        return "ready" in states and states <= allowed

    def models(self) -> list[ServedModel]:
        return [self._models[name] for name in sorted(self._models)]

    def get(self, name: str | None) -> ServedModel:
        """Return the named model, or the default one, whatever its state."""
        name = name or self.default_name
        if name in self._models:
            return self._models[name]
        if self._index is None:
            raise Unreachable("Triton cannot be reached")
        if name is None:
            raise Unavailable("no model is loaded")
        if listing := self._index.get(name):
            problem = self._problems.get(name) or explain_refusal(listing.reason)
            if problem or self._channels:
                raise Unavailable(f"{name} is not ready: {problem or 'it is being loaded'}")
        existing = ", ".join(sorted(self._models)) or "none"
        raise NoSuchModel(f"there is no model named {name!r}; the models are: {existing}")

    async def successor(self, superseded: ServedModel) -> ServedModel:
        """Return the model that has taken the place of one that Triton no longer runs."""
        if self._models.get(superseded.name) is superseded:
            await asyncio.shield(self._update(superseded.name))
        return self.get(superseded.name)

    def describe(self, model: ServedModel) -> schema.Model:
        manifest = model.manifest
        fields: dict[str, Any] = {"masks": False}
        for field in manifest.fields:
            fields |= field.summary()
        return schema.Model(
            name=model.name,
            version=model.version,
            default=model.name == self.default_name,
            state=model.state,
            family=manifest.family,
            labels=list(manifest.labels),
            input=schema.Size(width=manifest.width, height=manifest.height),
            device=model.info.device,
            precision=model.info.precision,
            max_batch=model.info.max_batch,
            jpeg_decoder=model.info.jpeg_decoder,
            **fields,
            defaults=schema.Defaults(
                max_detections=manifest.max_detections, **manifest.defaults.model_dump()
            ),
        )

    async def start(self) -> None:
        """Take a first look at Triton, and wait for its models to answer."""
        await self._poll(check=True)
        if self._index is None:
            log.warning("Triton's gRPC service cannot be reached; requests get 503 until it can")
        await asyncio.gather(*self._updates.values())

    async def watch(self) -> None:
        """Follow Triton for ever. Nothing here loads a model, so any model-control mode will do."""
        try:
            for count in itertools.count():
                await asyncio.sleep(POLL_SECONDS)
                await self._poll(check=count % POLLS_PER_CHECK == 0)
        finally:  # The worker is ending, so nothing may start another call.
            for model in self._models.values():
                model.state, model.problem = "unloaded", "the server is stopping"

    async def _poll(self, check: bool) -> None:
        self._index, before = await self._read_index(), self._index or {}
        index = self._index or {}
        loaded = {(name, listing.version) for name, listing in index.items() if listing.version}
        self._foreign &= loaded
        for name in {name for name, _ in loaded - self._foreign} - self._models.keys():
            self._update(name)
        for name, model in self._models.items():
            if check or model.state != "ready" or (name, model.version) not in loaded:
                self._update(name)
        for name, listing in index.items():
            if listing != before.get(name) and (advice := explain_refusal(listing.reason)):
                log.error("Triton cannot load %s. %s", name, advice)

    async def _read_index(self) -> dict[str, Listing] | None:
        with contextlib.suppress(Unavailable):
            return await self._triton.index()
        return None

    def _update(self, name: str) -> asyncio.Task[None]:
        """Look at one model again, unless that is under way. A slow one holds up no other."""
        if name not in self._updates:
            self._updates[name] = asyncio.create_task(self._examine(name))
            self._updates[name].add_done_callback(lambda _: self._updates.pop(name))
        return self._updates[name]

    async def _examine(self, name: str) -> None:
        try:
            try:
                await self._refresh(name)
            except Superseded:  # One version may have given way to the next just then.
                await self._refresh(name)
        except Superseded as error:
            index = await self._read_index()
            if index is not None and name not in index:
                self._index = index
                self._models.pop(name, None)
                self._problems.pop(name, None)
            else:
                self._note(name, "unloaded", str(error))
        except Unavailable as error:
            self._note(name, "failed", str(error))
        else:
            self._note(name, "ready", "")

    async def _refresh(self, name: str) -> None:
        version, config = await self._triton.describe(name)
        manifest, known = read_manifest(config), self._models.get(name)
        if triton_config.DEFAULT in config.parameters:
            self._marked_default = name
        if manifest is None:
            self._foreign.add((name, version))
            self._models.pop(name, None)
        elif known and (known.version, known.manifest) == (version, manifest):
            await known.check(trusted=POLL_SECONDS)
        else:
            model = ServedModel(self._triton, self._channels, version, manifest, config)
            await model.prove()
            self._models[name] = model

    def _note(self, name: str, state: State, problem: str) -> None:
        if problem and problem != self._problems.get(name):
            log.warning("%s is not ready: %s", name, problem)
        self._problems[name] = problem
        if model := self._models.get(name):
            model.state, model.problem = state, problem
