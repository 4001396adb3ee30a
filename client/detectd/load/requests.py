"""Requests as the bytes that go on the wire."""

from collections.abc import Sequence
from itertools import cycle, islice
from uuid import uuid4

from detectd.load.rpc import PREFIX
from detectd.transports import Address, Query, rest, rpc


def serialise(
    images: Sequence[bytes], address: Address, query: Query, headers: dict[str, str], batch: int
) -> list[bytes]:
    """Use every image. With `batch` over 1, the last request is filled from the first images."""
    if address.grpc:
        messages = (rpc.request(image, query).SerializeToString() for image in images)
        return [len(message).to_bytes(PREFIX, "big") + message for message in messages]
    if batch == 1:
        return [_post(address, rest.target(query), headers | rest.RAW, image) for image in images]

    boundary, endless = uuid4().hex, cycle(images)
    headers = headers | {"content-type": f"multipart/form-data; boundary={boundary}"}
    part = f'--{boundary}\r\nContent-Disposition: form-data; name="image"; filename="image"\r\n\r\n'
    bodies = (
        b"".join(part.encode() + image + b"\r\n" for image in islice(endless, batch))
        + f"--{boundary}--\r\n".encode()
        for _ in range(0, len(images), batch)
    )
    return [_post(address, rest.target(query, "detect/batch"), headers, body) for body in bodies]


def _post(address: Address, target: str, headers: dict[str, str], body: bytes) -> bytes:
    fields = {"host": address.authority, "content-length": len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {address.path}{target} HTTP/1.1\r\n{lines}\r\n".encode() + body
