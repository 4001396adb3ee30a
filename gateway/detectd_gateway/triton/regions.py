"""Shared memory, through which image bytes reach a Triton on this machine without gRPC."""

import contextlib
import itertools
import mmap
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from tritonclient.grpc import service_pb2 as messages

from detectd_gateway.errors import Unavailable
from detectd_gateway.triton.connection import Connection

FOLDER = Path("/dev/shm")
REGION_BYTES = 8 * 2**20

# Triton's Python backend lives in the same space, and a container gets only 64 MiB by default.
SPARE_BYTES = 128 * 2**20


class Region(NamedTuple):
    name: str
    memory: mmap.mmap


class Regions:
    """One worker's regions, made as they are needed. A call holds one until its reply."""

    def __init__(self, connection: Connection, prefix: str) -> None:
        self._connection = connection
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._free: list[Region] = []
        self._retired: list[str] = []

    async def take(self) -> Region | None:
        """Return a region that Triton knows, or None if there can be no more."""
        if self._free:
            return self._free.pop()
        if shutil.disk_usage(FOLDER).free < SPARE_BYTES:
            return None
        name = next(self._names)
        request = messages.SystemSharedMemoryRegisterRequest(
            name=name, key=f"/{name}", byte_size=REGION_BYTES
        )
        descriptor = os.open(FOLDER / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Reserved now, since touching a page that the system cannot supply is a SIGBUS.
            os.posix_fallocate(descriptor, 0, REGION_BYTES)
            await self._connection.call_once("SystemSharedMemoryRegister", request)
            return Region(name, mmap.mmap(descriptor, REGION_BYTES))
        except OSError:
            return None
        finally:
            # Both sides have mapped it, and it now goes when they do, however they end.
            (FOLDER / name).unlink()
            os.close(descriptor)

    def give_back(self, region: Region) -> None:
        self._free.append(region)

    def retire(self, region: Region) -> None:
        """Give up the region of a failed call, which Triton may yet read.

        The free ones go with it, because a Triton that was restarted knows none of them.
        """
        for each in (region, *self._free):
            each.memory.close()
            self._retired.append(each.name)
        self._free.clear()

    async def sweep(self) -> None:
        """Have Triton release the retired regions. It refuses any that it is still reading."""
        for name in self._retired.copy():
            with contextlib.suppress(Unavailable):
                await _unregister(self._connection, name)
                self._retired.remove(name)


async def release(connection: Connection, prefix: str) -> None:
    """Have Triton release the regions of a worker that died."""
    request = messages.SystemSharedMemoryStatusRequest()
    for name in (await connection.call("SystemSharedMemoryStatus", request)).regions:
        if name.startswith(prefix):
            await _unregister(connection, name)


async def _unregister(connection: Connection, name: str) -> None:
    request = messages.SystemSharedMemoryUnregisterRequest(name=name)
    await connection.call_once("SystemSharedMemoryUnregister", request)
