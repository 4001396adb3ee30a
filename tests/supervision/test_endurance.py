"""Too much load, and a long run. With DETECTD_DEVICE=gpu the same tests run on the GPU."""

import contextlib
import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import psutil
import pytest

from tests import memory, serving
from tests.fixtures import ON_GPU
from tests.supervision import traffic

pytestmark = pytest.mark.slow


def host_mib(server):
    """Shared memory counts in full for each process, so other servers cannot change the sum."""
    processes = [psutil.Process(server.process.pid), *server.descendants()]
    return sum(process.memory_info().rss for process in processes) / 2**20


def gpu_mib(server):
    return memory.gpu_mib(process.pid for process in server.descendants()) if ON_GPU else 0


def load(server, shared, *options):
    command = ["load", shared / "coco/images", "--url", server.url, "--json", *options]
    return json.loads(subprocess.check_output([*serving.DETECTD, *map(str, command)]))


def test_five_times_capacity(shared, source, photo):
    with serving.serve(source) as server:
        healthy = load(server, shared, "--concurrency", 64, "--duration", 3 if ON_GPU else 10)
        before, rate = host_mib(server), 5 * healthy["throughput"]
        # The flood's latencies include its own wait for a connection. A bystander's do not.
        with traffic.running(server, photo) as bystanders:
            flood = load(server, shared, "--rate", rate, "--duration", 5 if ON_GPU else 15)
        growth = host_mib(server) - before
        assert traffic.is_ready(server)
    slowest = max(reply.seconds for reply in bystanders)
    print(healthy, flood, f"grew by {growth:.0f} MiB; bystanders took {slowest:.1f} s", sep="\n")
    assert not healthy["errors"]
    assert flood["throughput"] > 0
    assert all("503" in kind for kind in flood["errors"])
    assert ON_GPU or flood["errors"]
    assert flood["latency_ms"]["max"] < 60_000
    assert set(traffic.statuses(bystanders)) <= {200, 503}
    assert slowest < (10 if ON_GPU else 60)
    assert growth < 500


@pytest.mark.timeout(3600)
def test_memory_is_flat_over_100_000_mixed_requests(shared, source, photo):
    png = (shared / "formats/hopper.png").read_bytes()
    mix = [
        (photo, "/v1/detect", 200),
        (photo[: len(photo) // 2], "/v1/detect", 400),
        (b"", "/v1/detect", 400),
        (b"not an image", "/v1/detect", 415),
        (png, "/v1/detect?classes=0", 200),
        (png[:500], "/v1/detect", 400),
        (photo, "/v1/detect?confidence=7", 422),
        (photo, "/v1/models/absent/detect", 404),
    ]

    def send(count):
        with contextlib.closing(traffic.connect(server.url)) as connection:
            return Counter(
                (traffic.post(connection, content, path).status, expected)
                for content, path, expected in islice(cycle(mix), count)
            )

    def send_many(count):
        with ThreadPoolExecutor(10) as pool:
            outcomes = sum(pool.map(send, [count // 10] * 10), Counter())
        assert all(status == expected for status, expected in outcomes), outcomes
        return host_mib(server), gpu_mib(server)

    # A small input lets a CPU get through them in minutes.
    with serving.serve(source, *([] if ON_GPU else ["--size", 64])) as server:
        (host, gpu), *later = [send_many(10_000) for _ in range(11)]
    print("host and GPU MiB:", [(round(h), g) for h, g in [(host, gpu), *later]])
    assert later[-1][0] - host < 32
    assert later[-1][1] - gpu < 8
