"""What `serve` and `triton` do once their options are read, until a signal says to stop."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from detectd_gateway.supervision import installation
from detectd_gateway.supervision.children import Children
from detectd_gateway.supervision.keeper import Keeper
from detectd_gateway.supervision.stage import Runner, Stage
from detectd_gateway.supervision.triton_process import TritonExited, TritonProcess
from detectd_models.repository import Repository
from detectd_runtime import libraries, regions
from detectd_runtime.device import Choice


class TritonOrders(NamedTuple):
    """`required` are the models without which there is no point in starting."""

    repository: Repository
    required: Sequence[str]
    device: Choice
    runner: Runner = "python"
    home: Path | None = None


class Supervisor:
    """Parts are stopped in the reverse of the order in which `at_exit` was told of them."""

    def __init__(self, children: Children, exits: contextlib.AsyncExitStack) -> None:
        self.children = children
        self.at_exit = exits.push_async_callback
        self.duties: list[Callable[[], Coroutine[Any, Any, None]]] = []

    async def start_triton(
        self, orders: TritonOrders, target: str, flags: list[str], private: bool
    ) -> list[str]:
        """Start a Triton that listens at `target` by these flags, and return its models' names.

        A `private` one has no callers but our own workers, which have drained before it stops.
        """
        installed = installation.prepare(orders.home, self.children.folder)
        installed.environment["DETECTD_DEVICE"] = orders.device.device
        installed.environment[regions.PREFIX_VARIABLE] = self.children.prefix if private else ""
        triton = TritonProcess(self.children, installed, target, flags + _runner_flags(orders))
        stage = Stage(self.children, orders.device, orders.runner)
        keeper = Keeper(orders.repository, stage, triton)
        self.at_exit(triton.connection.close)
        self.at_exit(triton.stop, not private)
        try:
            await keeper.start()
        except (TritonExited, OSError) as error:
            raise click.ClickException(f"Cannot start Triton: {error}") from None
        for name, problem in keeper.problems.items():
            if name not in keeper.names and (name in orders.required or not keeper.names):
                raise click.ClickException(f"Cannot serve {name}: {problem}")
        self.duties += [keeper.follow_repository, keeper.mend_faults]
        return keeper.names


def supervise(start: Callable[[Supervisor], Awaitable[None]]) -> None:
    """Run `start`, then the duties that it left. One signal drains, and a second cuts it short."""

    async def main(children: Children) -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            async with contextlib.AsyncExitStack() as exits:
                supervisor = Supervisor(children, exits)
                await start(supervisor)
                await asyncio.gather(*(duty() for duty in supervisor.duties))

    with contextlib.closing(Children()) as children:
        asyncio.run(main(children))


def _runner_flags(orders: TritonOrders) -> list[str]:
    if orders.runner == "plan":
        return [f"--backend-config=tensorrt,plugins={libraries.plugins().absolute()}"]
    # Only the runner's own processes use the GPU, so Triton needs none of its pools.
    pools = [f"--cuda-memory-pool-byte-size={gpu}:0" for gpu in range(max(1, orders.device.gpus))]
    return [*pools, "--pinned-memory-pool-byte-size=0", "--enable-peer-access=false"]
