"""What is recorded of one request: its id, its timing, its metrics and its line in the log."""

import logging
import random
import re
from time import perf_counter

from detectd_gateway import metrics
from detectd_gateway.errors import RequestError

log = logging.getLogger("detectd.requests")

_FIT_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


class Trace:
    """Holds the route's pattern and never the URL, which may have a key in it."""

    __slots__ = ("_last", "_spans", "_started", "id", "model", "route")

    def __init__(self, route: str, callers_id: str = "") -> None:
        self.route = route
        self.model = ""
        fit = callers_id and _FIT_ID.fullmatch(callers_id)
        self.id = callers_id if fit else random.randbytes(12).hex()
        self._started = self._last = perf_counter()
        self._spans = b""

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    def mark(self, span: bytes) -> None:
        """Name the time since the last mark."""
        now = perf_counter()
        self._spans += b"%b;dur=%.2f, " % (span, (now - self._last) * 1000)
        self._last = now

    def server_timing(self) -> bytes:
        return b"%btotal;dur=%.2f" % (self._spans, self.seconds * 1000)

    def explain(self, error: Exception) -> RequestError:
        """Return what to tell the caller. A fault of our own is logged, and not shown."""
        if isinstance(error, RequestError):
            return error
        log.error("unexpected error", exc_info=error, extra={"request_id": self.id})
        return RequestError(f"internal error; the server's log has it under request {self.id}")

    def finish(self, error: RequestError | None = None) -> None:
        status, seconds = int(error.status) if error else 200, self.seconds
        metrics.count_request(self.route, self.model, status, seconds)
        # Shedding has to stay cheap, so a 503 is logged only where every request is.
        level = logging.INFO if status in (200, 503) else logging.WARNING
        if log.isEnabledFor(level):
            fields = {
                "request_id": self.id,
                "route": self.route,
                "model": self.model,
                "status": status,
                "ms": round(seconds * 1000, 2),
            }
            log.log(level, "%s", str(error or "ok"), extra=fields)
