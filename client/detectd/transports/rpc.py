"""The gRPC service's messages, to and from the types of the REST replies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from detectd import errors
from detectd.schema import Model, Result
from detectd.transports import Address, Query
from detectd.v1 import detector_pb2 as messages

ERRORS: dict[int, type[errors.DetectdError]] = {
    grpc.StatusCode.INVALID_ARGUMENT.value[0]: errors.InvalidRequestError,
    grpc.StatusCode.UNAUTHENTICATED.value[0]: errors.UnauthorizedError,
    grpc.StatusCode.NOT_FOUND.value[0]: errors.NotFoundError,
    grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]: errors.TooLargeError,
    grpc.StatusCode.UNAVAILABLE.value[0]: errors.UnavailableError,
    grpc.StatusCode.CANCELLED.value[0]: errors.UnavailableError,  # gRPC's own way to shed load.
    grpc.StatusCode.DEADLINE_EXCEEDED.value[0]: errors.DeadlineError,
}


def channel(library: Any, address: Address) -> Any:
    """Open a channel of `grpc` or `grpc.aio`. Masks can pass gRPC's default limit of 4 MB."""
    options = [("grpc.max_receive_message_length", -1)]
    if address.secure:
        return library.secure_channel(address.authority, grpc.ssl_channel_credentials(), options)
    return library.insecure_channel(address.authority, options)


def request(image: bytes, query: Query) -> messages.DetectRequest:
    masks = f"MASK_FORMAT_{query.options.get('masks', 'none').upper()}"
    options = messages.Options(**{**query.options, "masks": masks})
    return messages.DetectRequest(model=query.model, image=image, options=options)


@contextmanager
def translated() -> Iterator[None]:
    """Turn gRPC's errors into ours."""
    try:
        yield
    except grpc.RpcError as error:
        raise _error(error.code().value[0], error.details()) from error


def read(reply: messages.DetectResponse) -> Result:
    detections = [
        {
            **_fields(found, "label", "class_id", "score"),
            "box": _fields(found.box, "x1", "y1", "x2", "y2"),
            "mask": _mask(found.mask) if found.HasField("mask") else None,
        }
        for found in reply.detections
    ]
    size = _fields(reply.image, "width", "height")
    return Result.model_validate(
        {**_fields(reply, "model", "version"), "image": size, "detections": detections}
    )


def read_frame(reply: messages.DetectStreamResponse) -> Result:
    if reply.HasField("error"):
        raise _error(reply.error.code, reply.error.message)
    return read(reply.result)


def read_models(reply: messages.ListModelsResponse) -> list[Model]:
    models = [Model.model_validate(model, from_attributes=True) for model in reply.models]
    # An unset string is empty here, and null over REST.
    return [
        model if model.device else model.model_copy(update={"device": None, "precision": None})
        for model in models
    ]


def _fields(message: object, *names: str) -> dict[str, Any]:
    return {name: getattr(message, name) for name in names}


def _mask(mask: messages.Mask) -> dict[str, Any]:
    if mask.counts:
        return {"size": tuple(mask.size), "counts": mask.counts}
    polygons = [
        {"exterior": _corners(part.exterior), "holes": [_corners(hole) for hole in part.holes]}
        for part in mask.polygons
    ]
    return {"size": tuple(mask.size), "polygons": polygons}


def _corners(ring: messages.Ring) -> list[tuple[float, float]]:
    return list(zip(ring.points[::2], ring.points[1::2], strict=True))


def _error(code: int, detail: str) -> errors.DetectdError:
    return ERRORS.get(code, errors.DetectdError)(detail)
