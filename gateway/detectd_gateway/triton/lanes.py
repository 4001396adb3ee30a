"""One worker's lanes to Triton, made as they are needed."""

import asyncio
import contextlib
import itertools
import mmap
import os
import shutil
from pathlib import Path

from tritonclient.grpc import service_pb2 as messages

from detectd_gateway.errors import Unavailable
from detectd_gateway.triton.connection import Connection
from detectd_gateway.triton.lane import REGION_BYTES, Lane

FOLDER = Path("/dev/shm")

# Triton's Python backend lives in the same space, and a container gets only 64 MiB by default.
SPARE_BYTES = 128 * 2**20


class Lanes:
    """`socket` is where Triton listens for HTTP, and `prefix` starts the regions' names."""

    def __init__(self, connection: Connection, socket: Path, prefix: str) -> None:
        self._connection, self._socket = connection, socket
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._free: list[Lane] = []
        self._retired: list[str] = []

    async def take(self) -> Lane | None:
        """Return a free lane, or None if there can be no more just now."""
        if self._free:
            return self._free.pop()
        with contextlib.suppress(OSError, Unavailable):
            if shutil.disk_usage(FOLDER).free > SPARE_BYTES:
                return await self._open(next(self._names))
        return None

    def give_back(self, lane: Lane) -> None:
        self._free.append(lane)

    def retire(self, lane: Lane) -> None:
        """Give up the lane of a failed call, whose region Triton may yet read.

        The free ones go with it, because a Triton that was restarted knows none of them.
        """
        for each in (lane, *self._free):
            each.close()
            self._retired.append(each.name)
        self._free.clear()

    async def sweep(self) -> None:
        """Have Triton release the retired regions. It refuses any that it is still reading."""
        for name in self._retired.copy():
            with contextlib.suppress(Unavailable):
                await _unregister(self._connection, name)
                self._retired.remove(name)

    async def _open(self, name: str) -> Lane:
        reader, writer = await asyncio.open_unix_connection(str(self._socket), limit=REGION_BYTES)
        try:
            return Lane(name, await self._share(name), reader, writer)
        except BaseException:
            writer.close()
            raise

    async def _share(self, name: str) -> mmap.mmap:
        request = messages.SystemSharedMemoryRegisterRequest(
            name=name, key=f"/{name}", byte_size=REGION_BYTES
        )
        descriptor = os.open(FOLDER / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Reserved now, since touching a page that the system cannot supply is a SIGBUS.
            os.posix_fallocate(descriptor, 0, REGION_BYTES)
            await self._connection.call("SystemSharedMemoryRegister", request)
            return mmap.mmap(descriptor, REGION_BYTES)
        finally:
            # Both sides have mapped it, and it now goes when they do, however they end.
            (FOLDER / name).unlink()
            os.close(descriptor)


async def release(connection: Connection, prefix: str) -> None:
    """Have Triton release the regions of a worker that died."""
    request = messages.SystemSharedMemoryStatusRequest()
    for name in (await connection.call("SystemSharedMemoryStatus", request)).regions:
        if name.startswith(prefix):
            await _unregister(connection, name)


async def _unregister(connection: Connection, name: str) -> None:
    request = messages.SystemSharedMemoryUnregisterRequest(name=name)
    await connection.call("SystemSharedMemoryUnregister", request)
