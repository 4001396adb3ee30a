"""The gateway's worker processes, which share its two ports."""

import asyncio
import logging
import os
import pickle
import socket
import subprocess
import sys
from asyncio.subprocess import Process
from pathlib import Path
from typing import NamedTuple

import click

from detectd_gateway.settings import Settings
from detectd_gateway.supervision import ports
from detectd_gateway.supervision.children import Children
from detectd_gateway.supervision.janitor import delete_shared_memory

DRAIN_SECONDS = 25

log = logging.getLogger(__name__)


class Orders(NamedTuple):
    settings: Settings
    grpc_address: str
    default_model: str | None
    triton: str
    scratch: Path | None  # The supervisor's folder, if Triton is our own.


def default_count(on_cpu: bool) -> int:
    """Leave the cores to the network on the CPU; otherwise, the workers are what limits speed."""
    cores = len(os.sched_getaffinity(0))
    return max(1, cores // 8 if on_cpu else min(cores * 3 // 4, 24))


def region_prefix(scratch: Path, pid: int) -> str:
    """Starts as `Children.prefix` does, so the janitor knows it."""
    return f"{scratch.name}-worker-{pid}-"


class Workers:
    def __init__(self, children: Children, port: socket.socket) -> None:
        self._children, self._port = children, port
        self._processes: list[Process] = []
        # Held here too, so that callers wait for a dead worker's successor and are not refused.
        self._listeners: list[socket.socket] = []
        metrics = children.folder / "metrics"
        metrics.mkdir()
        self._environment = os.environ | {
            "PROMETHEUS_MULTIPROC_DIR": str(metrics),
            # NumPy's BLAS would start a thread for each core, in each worker.
            "OPENBLAS_NUM_THREADS": "1",
        }

    async def spawn(self, count: int) -> None:
        """Start the processes, which do their imports while Triton loads."""
        for _ in range(count):
            self._listeners.append(ports.share(self._port.family, self._port.getsockname()))
            self._processes.append(await self._spawn(self._listeners[-1]))

    async def open(self, orders: Orders) -> None:
        """Return once every worker listens."""
        self._orders = orders
        if not all(await asyncio.gather(*map(self._instruct, self._processes))):
            raise click.ClickException("A gateway worker failed to start; see its log")

    async def keep(self) -> None:
        await asyncio.gather(*map(self._keep, range(len(self._processes))))

    async def stop(self) -> None:
        for listener in self._listeners:
            listener.close()
        await asyncio.gather(*(self._children.end(each, DRAIN_SECONDS) for each in self._processes))

    async def _spawn(self, listener: socket.socket) -> Process:
        return await self._children.spawn(
            *(sys.executable, "-m", "detectd_gateway.supervision.worker_main"),
            str(listener.fileno()),
            pass_fds=[listener.fileno()],
            env=self._environment,
            cwd=self._children.folder,  # `-m` imports from the working directory first.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    async def _instruct(self, process: Process) -> bool:
        assert process.stdin and process.stdout
        process.stdin.write(pickle.dumps(self._orders))
        process.stdin.close()
        return bool(await process.stdout.readline())

    async def _keep(self, slot: int) -> None:
        while True:
            dead = self._processes[slot]
            log.error("replacing worker %d, which exited with %d", dead.pid, await dead.wait())
            await self._children.end(dead)
            delete_shared_memory(region_prefix(self._children.folder, dead.pid))
            self._processes[slot] = await self._spawn(self._listeners[slot])
            if not await self._instruct(self._processes[slot]):
                await asyncio.sleep(1)
