"""Prometheus metrics. Each worker writes its own file, and whichever is asked sums them."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_REQUESTS = Counter("detectd_requests", "Requests answered.", ["route", "model", "status"])
_SECONDS = Histogram(
    "detectd_request_duration_seconds",
    "Time from a request's headers to its reply.",
    ["route", "model"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
_IMAGES = Counter("detectd_images", "Images run, by where they were decoded.", ["model", "decoder"])


def count_request(route: str, model: str, status: int, seconds: float) -> None:
    requests, durations = _request_series(route, model, status)
    requests.inc()
    durations.observe(seconds)


def count_image(model: str, decoder: str) -> None:
    _image_series(model, decoder).inc()


def render() -> bytes:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


# Looking a series up costs more than counting in it. No label holds a caller's own text.
@cache
def _request_series(route: str, model: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, model, status), _SECONDS.labels(route, model)


@cache
def _image_series(model: str, decoder: str) -> Counter:
    return _IMAGES.labels(model, decoder)
