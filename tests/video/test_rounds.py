import asyncio

import pytest

from detectd_gateway.video import rounds
from detectd_gateway.video.rounds import Rounds


def camera(message, after=0.01):
    return lambda: asyncio.sleep(after, message)


async def at_hand():
    return "at hand"


@pytest.fixture
def distant_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "SECONDS_A_SENDER", 1000)
    monkeypatch.setattr(rounds, "MOST_SECONDS", 1000)


def test_a_camera_waits_for_a_round_only_while_there_is_another(distant_rounds):
    async def scenario():
        shared = Rounds()
        first, second = shared.paced(camera(1)), shared.paced(camera(2))
        assert [await anext(first) for _ in range(3)] == [1, 1, 1]
        await first.aclose()
        assert await anext(second) == 2
        third = asyncio.ensure_future(anext(shared.paced(camera(3))))
        await asyncio.sleep(0.05)
        assert not third.done()

    asyncio.run(scenario())


def test_a_sender_that_is_ahead_takes_the_waiting_cameras_along(distant_rounds):
    async def scenario():
        shared = Rounds()
        file = shared.paced(at_hand)
        for _ in range(rounds.AHEAD_AFTER):
            await anext(file)
        waiting = asyncio.ensure_future(anext(shared.paced(camera(1))))
        await asyncio.sleep(0.05)
        assert not waiting.done()
        assert await anext(file) == "at hand"
        assert waiting.done()

    asyncio.run(scenario())


def test_one_message_at_hand_does_not_put_a_camera_ahead(distant_rounds):
    async def scenario():
        shared = Rounds()
        await anext(other := shared.paced(camera(1)))
        late = asyncio.ensure_future(anext(shared.paced(at_hand)))
        await asyncio.sleep(0.05)
        assert not late.done()
        await other.aclose()

    asyncio.run(scenario())


def test_a_camera_that_leaves_takes_no_others_turn(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_SECONDS", 0.1)
    monkeypatch.setattr(rounds, "SECONDS_A_SENDER", 0.1)

    async def scenario():
        shared = Rounds()
        senders = [shared.paced(camera(n, n / 100)) for n in (1, 2, 3, 4)]
        cameras = [asyncio.ensure_future(anext(each)) for each in senders]
        await asyncio.sleep(0.025)
        cameras.pop(1).cancel()
        return await asyncio.gather(*cameras)

    assert asyncio.run(scenario()) == [1, 3, 4]
