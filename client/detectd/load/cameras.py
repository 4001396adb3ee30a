"""Replays a video as many cameras, each on a DetectVideo call and a connection of its own."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc

from detectd.load.job import TIMEOUT, Clip, Job, Tally
from detectd.transports import rpc
from detectd.v1 import detector_pb2 as messages

METHOD = "/detectd.v1.Detector/DetectVideo"
JOINING_SHARE = 0.75


async def replay(job: Job, clip: Clip) -> Tally:
    """Run `job.concurrency` cameras. A frame's latency runs from when its packet was due."""
    tally, began = Tally(), time.monotonic()
    # They join over most of the warm-up, since a server takes time to set each one up. The chance
    # in it keeps them from sending their frames, or their key frames, at the same moments.
    spacing = max(1 / clip.rate, JOINING_SHARE * job.warmup) / job.concurrency
    starts = [began + spacing * (place + random.random()) for place in range(job.concurrency)]
    cameras = asyncio.gather(*(_camera(job, clip, began, start, tally) for start in starts))
    await asyncio.sleep(job.warmup)
    cpu = time.process_time()
    await asyncio.wait([cameras], timeout=job.duration)
    tally.cpu = (time.process_time() - cpu) / job.duration
    await cameras
    return tally


async def _camera(job: Job, clip: Clip, began: float, start: float, tally: Tally) -> None:
    opens, closes = began + job.warmup, began + job.warmup + job.duration
    first, end = (max(0, math.ceil((moment - start) * clip.rate)) for moment in (opens, closes))
    unanswered = end - first  # Of the packets that are due within the duration.
    tally.requests += unanswered

    async def packets() -> AsyncIterator[bytes]:
        yield clip.opening
        # After a write to a call that was refused, grpc.aio would not report why it was.
        if "x-request-id" not in await call.initial_metadata():
            await call.code()
            return
        for index in range(end):
            due = start + index / clip.rate
            if (wait := due - time.monotonic()) > 0:  # Otherwise the server has held it back.
                await asyncio.sleep(wait)
                tally.lags.append(time.monotonic() - due)
            yield job.requests[index % len(job.requests)]

    def packet_of(frame: int) -> int:
        place = frame % len(clip.display_order)
        return frame - place + clip.display_order[place]

    def fail(kind: str, detail: str, frames: int) -> None:
        if frames > 0:
            tally.errors[kind] += frames
            tally.examples.setdefault(kind, detail)

    async with rpc.channel(grpc.aio, job.address, rpc.OWN_CONNECTION) as channel:
        method = channel.stream_stream(METHOD, None, messages.DetectVideoResponse.FromString)
        timeout = closes - began + job.timeout
        call: Any = method(packets(), timeout=timeout, metadata=(*job.headers.items(),))
        try:
            async for reply in call:
                now, frames = time.monotonic(), reply.gap.frames or 1
                counted = sum(packet_of(reply.frame + each) >= first for each in range(frames))
                unanswered -= counted
                if reply.HasField("gap"):
                    fail("missed", reply.gap.reason, counted)
                    continue
                tally.images_in_time += opens <= now < closes
                if counted:
                    tally.latencies.append(now - start - packet_of(reply.frame) / clip.rate)
        except grpc.RpcError as error:
            if time.monotonic() >= began + timeout:
                fail(TIMEOUT.kind, TIMEOUT.detail, unanswered)
            else:
                fail(error.code().name, error.details(), unanswered)
