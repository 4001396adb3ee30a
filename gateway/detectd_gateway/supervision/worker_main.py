"""A worker process. Its orders arrive on standard input once Triton is ready for it."""

import asyncio
import os
import pickle
import signal
import socket
import sys

import uvloop

from detectd_gateway import logs, worker
from detectd_gateway.supervision.triton_process import HTTP_SOCKET
from detectd_gateway.supervision.workers import Orders, region_prefix
from detectd_gateway.triton import Catalog, Connection
from detectd_gateway.triton.lanes import Lanes


async def serve(orders: Orders, listener: socket.socket) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    if scratch := orders.scratch:
        connection = Connection(orders.triton)
        lanes = Lanes(scratch / HTTP_SOCKET, region_prefix(scratch, os.getpid()))
    else:
        connection, lanes = Connection(orders.triton, outside=True), None
    catalog = Catalog(connection, orders.default_model, lanes)
    await catalog.start()
    tasks = [
        asyncio.create_task(catalog.watch()),
        asyncio.create_task(
            worker.run(catalog, orders.settings, listener, orders.grpc_address, stopping, _started)
        ),
    ]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


def _started() -> None:
    """Tell the supervisor, which reads no more of our output."""
    os.write(sys.stdout.fileno(), b"\n")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


if __name__ == "__main__":
    logs.configure()
    uvloop.run(serve(pickle.load(sys.stdin.buffer), socket.socket(fileno=int(sys.argv[1]))))
