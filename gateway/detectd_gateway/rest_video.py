"""The HTTP routes that take a video file."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from functools import partial

from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.responses import Response

from detectd import schema
from detectd_gateway import options
from detectd_gateway.errors import NotAnImage
from detectd_gateway.http import openapi, parameters
from detectd_gateway.http.call import Call
from detectd_gateway.http.lines import MEDIA_TYPE, Lines, LinesRoute
from detectd_gateway.results import Json
from detectd_gateway.video import files
from detectd_gateway.video.frames import Frame, Missed
from detectd_gateway.video.spool import Spool
from detectd_gateway.video.streams import Stream


class VideoOptions(BaseModel):
    track: bool = Field(False, description="Give each object a `track_id`, and leave out the rest.")
    every: int = Field(1, ge=1, description="Look at one frame in this many.")


router = APIRouter(route_class=LinesRoute)

_video_route = partial(
    router.post,
    tags=["Detection"],
    response_class=Lines,
    responses={
        200: {
            "model": schema.FrameResult | schema.Failure,
            "description": "A line for each frame. If the video fails midway, the last says why.",
            "content": {MEDIA_TYPE: {}},
        },
        **openapi.failures(schema.Problem),
    },
    openapi_extra=openapi.request(
        openapi.option_schemas() | openapi.properties(VideoOptions),
        {"application/octet-stream": openapi.FILE},
    ),
)


@_video_route("/v1/detect/video")
async def detect_video(call: Call) -> Response:
    """Find the objects in each frame of a video file, with the default model."""
    return Lines(call, _results(call, None))


@_video_route("/v1/models/{name}/detect/video")
async def detect_video_with_model(call: Call, name: str) -> Response:
    """Find the objects in each frame of a video file."""
    return Lines(call, _results(call, name))


async def _results(call: Call, name: str | None) -> AsyncGenerator[Json, None]:
    call.authorize()
    settings, pairs = call.service.settings, parameters.in_url(call.scope["query_string"])
    own = [pair for pair in pairs if pair[0] in VideoOptions.model_fields]
    asked = options.validate(VideoOptions, options.gather(own))
    name, query = parameters.read(name, [pair for pair in pairs if pair not in own])
    call.find_model(name)
    if call.headers.get("content-type", "").lower().startswith("multipart/"):
        raise NotAnImage("send the video file itself as the body, and not in a form")
    chunks = call.long_body(settings.max_video_mb, settings.video_idle_timeout)

    with call.service.videos.open(name, query) as stream:
        spool = Spool()
        upload = asyncio.create_task(spool.fill(chunks))
        frames = files.frames(spool, asked.every, stream.new_decoder)
        results = stream.results(_read(stream, frames), asked.track, settings.video_idle_timeout)
        try:
            async with aclosing(results):
                async for result in results:
                    if isinstance(result, Missed):
                        raise result.reason  # A file can be sent again, so it gets no gaps.
                    yield result
        finally:
            upload.cancel()
            asyncio.get_running_loop().run_in_executor(None, spool.close)
            stream.thread.submit(frames.close)


async def _read(
    stream: Stream, frames: Generator[Frame, None, None]
) -> AsyncGenerator[Frame | Missed, None]:
    while frame := await stream.run(lambda: next(frames, None)):
        yield frame
