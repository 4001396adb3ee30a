import asyncio

import pytest

from detectd_gateway.video.rounds import Rounds


async def arriving(message, after=0.01):
    await asyncio.sleep(after)
    return message


def test_cameras_wait_for_a_round_but_the_first_and_a_file_do_not():
    async def at_hand():
        return "file"

    async def scenario():
        rounds = Rounds(spacing=1000)
        assert await rounds.join(arriving("first")) == "first"
        camera = asyncio.create_task(rounds.join(arriving("second")))
        await asyncio.sleep(0.05)
        assert await rounds.join(at_hand()) == "file"
        assert not camera.done()

    asyncio.run(scenario())


@pytest.mark.parametrize("spacing", [0, 0.1])
def test_a_camera_that_leaves_takes_no_others_turn(spacing):
    async def scenario():
        rounds = Rounds(spacing)
        cameras = [asyncio.create_task(rounds.join(arriving(n, n / 100))) for n in (1, 2, 3, 4)]
        await asyncio.sleep(0.025)
        cameras.pop(1).cancel()
        return await asyncio.gather(*cameras)

    assert asyncio.run(scenario()) == [1, 3, 4]
