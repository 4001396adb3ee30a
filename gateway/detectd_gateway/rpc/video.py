"""The method DetectVideo."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import async_timeout
import grpc
from google.protobuf.message import DecodeError

from detectd.v1 import detector_pb2 as pb
from detectd_gateway.errors import Abandoned, Malformed, TooSlow
from detectd_gateway.results import Json
from detectd_gateway.rpc.calls import Calls, Request
from detectd_gateway.rpc.messages import fill_response, to_query
from detectd_gateway.rpc.reading import Context, Reader
from detectd_gateway.service import Service
from detectd_gateway.trace import Trace
from detectd_gateway.video.frames import Missed
from detectd_gateway.video.packets import Receiver

# Gives the call's next message, or None at its end.
Read = Callable[[], Awaitable[pb.DetectVideoRequest | None]]


def handler(route: str, service: Service, calls: Calls) -> Any:
    return calls.conversation(route, _parse, partial(_answer, service))


async def _answer(service: Service, reader: Reader, context: Context, trace: Trace) -> None:
    idle_seconds = service.settings.video_idle_timeout

    async def in_time(step: Awaitable[Any], fault: str) -> Any:
        try:
            async with async_timeout.timeout(idle_seconds):
                return await step
        except asyncio.TimeoutError:
            raise TooSlow(f"{fault} within the limit of {idle_seconds:g} s") from None
        except grpc.aio.BaseError:  # So a write fails when the call has just ended.
            raise Abandoned("the caller left") from None

    async def read() -> pb.DetectVideoRequest | None:
        request = await in_time(reader.read(context, in_stream=True), "nothing arrived")
        if request is grpc.aio.EOF:
            return None
        if not isinstance(request.message, pb.DetectVideoRequest):
            raise Malformed("the message is damaged, or is not this method's request")
        return request.message

    if (first := await read()) is None:
        raise Malformed("the call holds no request")
    trace.model = service.catalog.get(first.model).name
    with service.videos.open(first.model, to_query(first.options)) as stream:
        await context.send_initial_metadata((("x-request-id", trace.id),))  # It is admitted.
        shares = stream.rounds.paced(_requests(first, read))
        frames = Receiver(first.every or 1, stream).frames(shares)
        # A camera cannot wait, so a frame that finds the model unavailable is missed at once.
        results = stream.results(frames, first.options.track, 0)
        async with aclosing(results):
            async for result in results:
                await in_time(context.write(_reply(result)), "no result was read")


async def _requests(
    first: pb.DetectVideoRequest, read: Read
) -> AsyncIterator[pb.DetectVideoRequest]:
    yield first
    while (request := await read()) is not None:
        yield request


def _parse(encoded: bytes) -> Request:
    try:
        return Request(pb.DetectVideoRequest.FromString(encoded))
    except DecodeError:
        return Request(None)


def _reply(result: Json | Missed) -> pb.DetectVideoResponse:
    if isinstance(result, Missed):
        gap = pb.Gap(frames=result.frames, reason=str(result.reason))
        return pb.DetectVideoResponse(frame=result.first, gap=gap)
    reply = pb.DetectVideoResponse(frame=result["frame"], time=result["time"])
    fill_response(reply.result, result)
    return reply
