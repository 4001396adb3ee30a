import grpc
import httpx
import pytest

from detectd.v1 import detector_pb2_grpc


@pytest.fixture(scope="session")
def photo(shared):
    """A baseline JPEG of a rider and a horse."""
    return (shared / "coco/images/000000303653.jpg").read_bytes()


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=300) as client:
        yield client


@pytest.fixture(scope="session")
def detect(http):
    """Return the JSON for an image that must succeed."""

    def post(image, model=None, **options):
        path = f"/v1/models/{model}/detect" if model else "/v1/detect"
        reply = http.post(path, content=image, params=options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    return post


@pytest.fixture(scope="session")
def expected(detect, photo):
    result = detect(photo)
    assert len({each["label"] for each in result["detections"] if each["score"] > 0.6}) >= 2
    return result


@pytest.fixture(scope="session")
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


@pytest.fixture(scope="session")
def stub(channel):
    return detector_pb2_grpc.DetectorStub(channel)
