"""Keeps Triton running the repository's models, through changes and faults."""

import asyncio
import contextlib
import logging

from tritonclient.grpc import service_pb2 as messages

from detectd_gateway.errors import Unavailable
from detectd_gateway.supervision.stage import BuildFailed, Stage, Wanted
from detectd_gateway.supervision.triton_process import TritonExited, TritonProcess
from detectd_gateway.triton import ServedModel
from detectd_gateway.triton.connection import Stalled
from detectd_models.repository import Entry, Repository

POLL_SECONDS = 1
LOAD_SECONDS = 300
UNLOAD_SECONDS = 8
RETRY_SECONDS = 5

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, repository: Repository, stage: Stage, triton: TritonProcess) -> None:
        self.problems: dict[str, str] = {}
        self._repository, self._stage, self._triton = repository, stage, triton
        self._seen: dict[str, Wanted] = {}
        self._served: dict[str, tuple[Entry, ServedModel]] = {}
        self._changing = asyncio.Lock()

    @property
    def names(self) -> list[str]:
        return sorted(self._served)

    async def start(self) -> None:
        """Start Triton with every model. Those that do not run are left in `problems`."""
        self._seen = self._look()
        entries = [wanted.entry for wanted in self._seen.values() if await self._build(wanted)]
        for entry in entries:
            self._stage.put(entry)
        await self._triton.start(self._stage.folder)
        index = await self._triton.connection.index()
        for entry in entries:
            try:
                if index[entry.name].version is None:
                    raise Unavailable(index[entry.name].reason.partition("\n\n")[0])
                await self._prove(entry)
            except Unavailable as error:
                self._refuse(entry, error)
                await self._drop(entry.name)

    async def follow_repository(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            before, self._seen = self._seen, self._look()
            for name in before.keys() - self._seen.keys():
                async with self._changing:
                    await self._drop(name)
                log.info("removed %s", name)
            for name, wanted in self._seen.items():
                if wanted != before.get(name) and await self._build(wanted):
                    await self._replace(wanted.entry)

    async def mend_faults(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self._triton.running:
                async with self._changing:
                    await self._revive()
            for name in list(self._served):
                await self._examine(name)

    def _look(self) -> dict[str, Wanted]:
        try:
            return {e.name: Wanted(e, e.fingerprint) for e in self._repository.models()}
        except OSError:  # A model was removed as we read it.
            return self._seen

    async def _build(self, wanted: Wanted) -> bool:
        try:
            await self._stage.build(wanted.entry)
        except BuildFailed as error:
            self._refuse(wanted.entry, error)
            return False
        return True

    async def _replace(self, entry: Entry) -> None:
        """Load a version. Triton serves the old one until the new one is up, or if it fails."""
        async with self._changing:
            await self._revive()
            old = self._served.get(entry.name)
            try:
                if old and old[0].version == entry.version:
                    await self._unload(entry.name)  # Or Triton might see nothing to do.
                await self._load(entry)
                log.info("serving %s version %d", entry.name, entry.version)
            except Unavailable as error:
                self._refuse(entry, error)
                if old:
                    self._stage.put(old[0])
                else:
                    await self._drop(entry.name)

    async def _examine(self, name: str) -> None:
        if not (served := self._served.get(name)):
            return
        entry, model = served
        try:
            # Idle instances take turns, so this reaches a dead one among the living.
            for _ in range(self._stage.instances(entry)):
                await model.check()
        except Unavailable as error:
            async with self._changing:
                if served is self._served.get(name) and self._triton.running:
                    await self._reload(entry, error)

    async def _reload(self, entry: Entry, cause: Unavailable) -> None:
        """Give a model new stub processes. Triton never replaces one by itself."""
        log.error("reloading %s: %s", entry.name, cause)
        try:
            await self._unload(entry.name)
            await self._load(entry)
            log.info("%s has recovered", entry.name)
        except Stalled as error:
            log.error("%s", error)
            await self._triton.stop(drain=False)
        except Unavailable as error:
            log.error("%s has not recovered: %s", entry.name, error)
            await asyncio.sleep(RETRY_SECONDS if self._triton.running else 0)

    async def _revive(self) -> None:
        while not self._triton.running:
            log.error("Triton has exited; starting it again")
            try:
                await self._triton.start(self._stage.folder)
            except TritonExited as error:
                log.error("%s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _load(self, entry: Entry) -> None:
        self._stage.put(entry)
        request = messages.RepositoryModelLoadRequest(model_name=entry.name)
        await self._triton.connection.call("RepositoryModelLoad", request, LOAD_SECONDS)
        await self._prove(entry)

    async def _prove(self, entry: Entry) -> None:
        connection = self._triton.connection
        version, config = await connection.describe(entry.name)
        model = ServedModel(connection, None, version, entry.manifest, config)
        await model.prove()
        self._served[entry.name] = entry, model

    async def _unload(self, name: str) -> None:
        connection = self._triton.connection
        request = messages.RepositoryModelUnloadRequest(model_name=name)
        await connection.call("RepositoryModelUnload", request)
        for _ in range(10 * UNLOAD_SECONDS):
            index = await connection.call("RepositoryIndex", messages.RepositoryIndexRequest())
            if not any(each.name == name and each.state == "UNLOADING" for each in index.models):
                return
            await asyncio.sleep(0.1)
        raise Stalled(f"Triton cannot unload {name}")

    async def _drop(self, name: str) -> None:
        self._served.pop(name, None)
        self._stage.remove(name)
        with contextlib.suppress(Unavailable):
            await self._unload(name)

    def _refuse(self, entry: Entry, error: Exception) -> None:
        self.problems[entry.name] = str(error)
        log.error("%s version %d cannot be served: %s", entry.name, entry.version, error)
