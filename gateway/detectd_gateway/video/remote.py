"""A decoder in a model's GPU runner."""

import asyncio
import secrets
import weakref
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from detectd_gateway.errors import Unavailable
from detectd_gateway.triton import ServedModel
from detectd_runtime import wire
from detectd_runtime.geometry import Rect
from detectd_runtime.video_wire import FRAME, SETTING_UP, Format, Message, Reply, Step

# Longer than a call to Triton may take. It matters only if the event loop has stopped.
_LONGEST_WAIT_SECONDS = 120
_NOWHERE, _NO_OPTIONS = Rect(0, 0, 0, 0), wire.Options(0, 0, 0)


class Lost(Exception):
    """The runner cannot go on with the video, and its frames are gone."""


class RemoteDecoder:
    """The runner closes the video once nothing refers to this. Opening it blocks."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, model: ServedModel, form: Format, extradata: bytes
    ) -> None:
        self._loop, self._model, self._video = loop, model, secrets.randbits(63)
        self.format, self._problem, self._last_step = form, "", Step.OPEN
        weakref.finalize(self, _close, loop, model, self._video).atexit = False
        self.wait(self.ask(Step.OPEN, extradata, format=form))

    async def ask(self, step: Step, data: bytes, **facts: Any) -> Reply:
        """Send a `Message` with these fields. Once one has raised `Lost`, all later ones do."""
        if not self._problem:
            reply = await self._send(Message(video=self._video, step=step, **facts), data)
            if not reply.problem:
                return reply
            self._problem = reply.problem
        raise Lost(self._problem)

    def wait(self, question: Coroutine[Any, Any, Reply]) -> Reply:
        """Have the event loop run an `ask`, from another thread."""
        return asyncio.run_coroutine_threadsafe(question, self._loop).result(_LONGEST_WAIT_SECONDS)

    def name(self, serial: int) -> bytes:
        return FRAME.pack(self._video, serial)

    async def _send(self, message: Message, data: bytes) -> Reply:
        model = self._model
        queue = model.first_packets if self._last_step in SETTING_UP else model.packets
        self._last_step = message.step
        try:
            model.require_ready()
            (reply,) = await queue.submit([_item(message, data)])
        except Unavailable as error:
            return Reply(problem=str(error))
        except ValueError:  # A Triton that was restarted may run the same version on the CPU.
            return Reply(problem="the runner that answered has no video decoder")
        return reply


def _item(message: Message, data: bytes = b"") -> wire.Item:
    content = b"\n".join([message.model_dump_json().encode(), data])
    return wire.Item(content, wire.Form.PACKET, 0, 0, 0, _NOWHERE, _NOWHERE, _NO_OPTIONS)


def _close(loop: asyncio.AbstractEventLoop, model: ServedModel, video: int) -> None:
    """If this fails, or the loop has closed, the runner will find the video idle."""

    def send() -> None:
        if model.state == "ready":
            reply = model.packets.submit([_item(Message(video=video, step=Step.CLOSE))])
            reply.add_done_callback(asyncio.Future.exception)  # Or asyncio would log a failure.

    with suppress(RuntimeError):
        loop.call_soon_threadsafe(send)
