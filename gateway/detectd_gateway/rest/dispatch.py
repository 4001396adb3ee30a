"""Calls the API's endpoints straight from ASGI.

FastAPI's routing, dependencies and serialisation cost several times what the rest of a detection
does on the host. So it describes these routes, and serves only the others.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson
from fastapi import APIRouter
from fastapi.routing import APIRoute
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from detectd_gateway import refusals
from detectd_gateway.errors import Abandoned, RequestError, TooSlow, Unavailable
from detectd_gateway.rest.call import Call
from detectd_gateway.rest.connection import TIMED_OUT
from detectd_gateway.results import Json
from detectd_gateway.service import Service

_JSON = b"application/json"
_ADVICE = {401: (b"www-authenticate", b"Bearer"), 503: (b"retry-after", b"1")}


class Dialect(NamedTuple):
    """A family of routes, and the form that its clients expect of errors."""

    router: APIRouter
    failure: Callable[[RequestError], Json]
    failure_type: str = "application/json"


class Dispatcher:
    """An endpoint takes a `Call` and its path's parameters, and returns JSON or a `Response`."""

    def __init__(self, service: Service, dialects: Sequence[Dialect], others: ASGIApp) -> None:
        self._service = service
        self._dialects = dialects
        self._others = others
        self._route = lru_cache(maxsize=256)(self._match)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = self._route(scope["method"], scope["path"])
        if match is None:
            await self._others(scope, receive, send)
            return
        dialect, route, parameters = match
        call = Call(scope, receive, route.path_format, self._service)
        trace = call.trace
        error: RequestError | None = None
        try:
            reply = await route.endpoint(call, **parameters)
            if isinstance(reply, Response):
                body, media_type = bytes(reply.body), reply.headers["content-type"].encode()
            else:
                body, media_type = orjson.dumps(reply), _JSON
        except asyncio.CancelledError as cause:
            limit = self._service.settings.upload_timeout
            slow = TooSlow(f"the request did not arrive within the limit of {limit:g} s")
            error = slow if TIMED_OUT in cause.args else Abandoned("the caller left")
        except Exception as cause:
            # A traceback would keep the upload alive until the next garbage collection.
            error = trace.explain(cause).with_traceback(None)
        finally:
            call.release()

        status, headers = 200, [(b"x-request-id", trace.id.encode())]
        if error:
            status, media_type = error.status, dialect.failure_type.encode()
            body = orjson.dumps(dialect.failure(error))
            if status in _ADVICE:
                headers.append(_ADVICE[status])
        headers += (
            (b"content-type", media_type),
            (b"content-length", b"%d" % len(body)),
            (b"server-timing", trace.server_timing()),
        )
        trace.finish(error)
        if isinstance(error, Unavailable):
            await refusals.hold()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _match(self, method: str, path: str) -> tuple[Dialect, APIRoute, dict[str, str]] | None:
        for dialect in self._dialects:
            for route in dialect.router.routes:
                assert isinstance(route, APIRoute) and route.methods
                match = route.path_regex.fullmatch(path)
                if match and method.replace("HEAD", "GET") in route.methods:
                    return dialect, route, match.groupdict()
        return None
