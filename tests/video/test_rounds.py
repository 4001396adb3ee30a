import asyncio
import itertools

import pytest

from detectd.v1.detector_pb2 import DetectVideoRequest
from detectd_gateway.video import rounds
from detectd_gateway.video.rounds import Rounds


async def sender(numbers, every=0.01, size=1):
    for number in numbers:
        await asyncio.sleep(every)
        yield DetectVideoRequest(packet={"time": number, "data": bytes(size)})


async def next_share(shares):
    return [request.packet.time for request in await anext(shares)]


@pytest.fixture
def distant_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "SECONDS_A_SENDER", 1000)
    monkeypatch.setattr(rounds, "MOST_SECONDS", 1000)


def test_a_camera_waits_for_a_round_only_while_there_is_another(distant_rounds):
    async def scenario():
        shared = Rounds()
        first, second = shared.paced(sender([1])), shared.paced(sender([2]))
        assert await next_share(first) == [1]
        await first.aclose()
        assert await next_share(second) == [2]
        third = asyncio.ensure_future(anext(shared.paced(sender([3]))))
        await asyncio.sleep(0.05)
        assert not third.done()

    asyncio.run(scenario())


@pytest.mark.parametrize(("size", "share"), [(1, [0, 1, 2, 3]), (600_000, [0, 1])])
def test_a_sender_that_is_ahead_is_read_only_so_far_and_waits_for_no_round(
    distant_rounds, size, share
):
    async def scenario():
        shared, numbers = Rounds(), itertools.count(-1)
        file = shared.paced(sender(numbers, 0, size))
        assert await next_share(file) == [-1]
        waiting = asyncio.ensure_future(anext(shared.paced(sender([1]))))
        await asyncio.sleep(0.05)
        assert next(numbers) == len(share)
        assert await next_share(file) == share
        assert not waiting.done()

    asyncio.run(scenario())


def test_what_came_before_a_fault_is_given_first():
    async def failing():
        yield DetectVideoRequest(packet={"time": 1})
        yield DetectVideoRequest(packet={"time": 2})
        raise TimeoutError

    async def scenario():
        shares = Rounds().paced(failing())
        assert await next_share(shares) == [1, 2]
        with pytest.raises(TimeoutError):
            await anext(shares)

    asyncio.run(scenario())


def test_a_camera_that_leaves_takes_no_others_turn(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_SECONDS", 0.1)
    monkeypatch.setattr(rounds, "SECONDS_A_SENDER", 0.1)

    async def scenario():
        shared = Rounds()
        senders = [shared.paced(sender([n], n / 100)) for n in (1, 2, 3, 4)]
        cameras = [asyncio.ensure_future(next_share(each)) for each in senders]
        await asyncio.sleep(0.025)
        cameras.pop(1).cancel()
        return await asyncio.gather(*cameras)

    assert asyncio.run(scenario()) == [[1], [3], [4]]
