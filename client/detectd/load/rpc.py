"""gRPC with finished requests, and replies left as bytes."""

import asyncio
import time
from collections import deque
from typing import Any

import grpc

from detectd.load.job import TIMEOUT, Fault, Finished, Job
from detectd.load.rest import RECONNECT_PAUSE
from detectd.transports.rpc import channel
from detectd.v1.detector_pb2 import DetectStreamResponse

SERVICE = "/detectd.v1.Detector"
# A serialised DetectStreamResponse that holds an error begins with that field's tag.
ERROR_TAG = bytes([DetectStreamResponse.ERROR_FIELD_NUMBER << 3 | 2])
CODES = {code.value[0]: code.name for code in grpc.StatusCode}


def _own_channel(job: Job) -> Any:
    """Channels share one socket unless told not to, and one socket reaches one server process."""
    own, no_copies = ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)
    return channel(grpc.aio, job.address, own, no_copies, ("grpc.max_reconnect_backoff_ms", 500))


async def _fault(error: Any) -> Fault:
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return TIMEOUT
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        await asyncio.sleep(RECONNECT_PAUSE)
    return Fault(error.code().name, error.details())


class Calls:
    """A connection that makes a Detect call for each request."""

    def __init__(self, job: Job, finished: Finished) -> None:
        self._job, self._finished = job, finished
        self._channel = _own_channel(job)
        self._detect = self._channel.unary_unary(f"{SERVICE}/Detect")
        self._tasks: set[asyncio.Task[None]] = set()

    def send(self, request: bytes, due: float) -> None:
        self._tasks.add(task := asyncio.create_task(self._call(request, due)))
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await self._channel.close()

    async def _call(self, request: bytes, due: float) -> None:
        fault, left = None, due + self._job.timeout - time.perf_counter()
        try:
            await self._detect(request, timeout=left, metadata=self._job.metadata)
        except grpc.RpcError as error:
            fault = await _fault(error)
        self._finished(self, due, fault)


class Stream:
    """A connection with one DetectStream call, which is started again whenever it breaks."""

    def __init__(self, job: Job, finished: Finished) -> None:
        self._job, self._finished = job, finished
        self._channel = _own_channel(job)
        self._dues: deque[float] = deque()
        self._reader: asyncio.Task[None] | None = None

    def send(self, request: bytes, due: float) -> None:
        if self._reader is None:
            self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
            self._reader = asyncio.create_task(self._converse())
        self._dues.append(due)
        self._outbox.put_nowait(request)

    async def close(self) -> None:
        if self._reader:
            self._reader.cancel()
        await self._channel.close()

    async def _converse(self) -> None:
        call = self._channel.stream_stream(f"{SERVICE}/DetectStream")(metadata=self._job.metadata)
        work = [asyncio.create_task(job) for job in (self._read(call), self._watch())]
        writer = asyncio.create_task(self._write(call))
        try:
            fault = await next(asyncio.as_completed(work))
        finally:
            for task in (*work, writer):
                task.cancel()
            call.cancel()
        lost, self._dues, self._reader = self._dues, deque(), None
        for due in lost:
            self._finished(self, due, fault)

    async def _write(self, call: Any) -> None:
        try:
            while True:
                await call.write(await self._outbox.get())
        except (grpc.RpcError, asyncio.InvalidStateError):
            return  # The reader learns the cause.

    async def _read(self, call: Any) -> Fault:
        try:
            while (reply := await call.read()) is not grpc.aio.EOF:
                fault = None
                if reply.startswith(ERROR_TAG):
                    error = DetectStreamResponse.FromString(reply).error
                    fault = Fault(CODES[error.code], error.message)
                self._finished(self, self._dues.popleft(), fault)
        except grpc.RpcError as error:
            return await _fault(error)
        return Fault("connection", "the server ended the stream")

    async def _watch(self) -> Fault:
        while not self._dues or time.perf_counter() < self._dues[0] + self._job.timeout:
            await asyncio.sleep(0.25)
        return TIMEOUT
