"""The queue's rules, with a stand-in for Triton that answers when the test says."""

import asyncio
import contextlib
import functools
import itertools
import random
from types import SimpleNamespace

import pytest

from detectd_gateway.errors import Unavailable
from detectd_gateway.triton.batcher import MOST_CALLS, Batcher
from detectd_gateway.triton.channel import REGION_BYTES
from detectd_runtime.wire import Item


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The batcher sizes its calls by the clock, so a pause in the test must not show on it."""
    clock = SimpleNamespace(monotonic=itertools.count(1, 1e-5).__next__)
    monkeypatch.setattr("detectd_gateway.triton.batcher.time", clock)
    return clock


def item(data):
    return Item(data, *[None] * 7)


def in_a_loop(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


class Echo:
    """Answers each item with its own data."""

    def __init__(self, seconds_per_image=1e-4, **settings):
        self.calls, self.replies = [], []
        self.batcher = Batcher(self.call, max_batch=32, **settings)
        self.batcher.pace.per_image = seconds_per_image

    async def call(self, items, seconds):
        self.calls.append([each.data for each in items])
        self.replies.append(reply := asyncio.get_running_loop().create_future())
        await reply
        return [each.data for each in items]

    async def submit(self, *contents):
        future = self.batcher.submit(list(map(item, contents)))
        await settle()
        return future

    async def answer(self, index=0):
        self.replies.pop(index).set_result(None)
        await settle()


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)


@in_a_loop
async def test_an_image_leaves_at_once_when_idle_and_later_ones_share_a_call():
    echo = Echo()
    first, second, gone, third = [await echo.submit(data) for data in (b"a", b"b", b"x", b"c")]
    assert echo.calls == [[b"a"]]
    gone.cancel()
    await echo.answer()
    await echo.answer()
    assert echo.calls == [[b"a"], [b"b", b"c"]]
    assert [await first, await second, await third] == [[b"a"], [b"b"], [b"c"]]


@pytest.mark.parametrize(("worth_a_call", "expected"), [(4, 4), (16, 16), (100, 32)])
@in_a_loop
async def test_a_second_call_leaves_once_it_is_worth_it_or_full(worth_a_call, expected):
    echo = Echo(worth_a_call=worth_a_call)
    for _ in range(1 + expected):
        await echo.submit(b"a")
    assert [len(call) for call in echo.calls] == [1, expected]


@in_a_loop
async def test_a_call_fits_a_region_and_tiles_count_once():
    echo = Echo()
    one, other = bytes(REGION_BYTES - 1), bytes(2)
    await echo.submit(one, one, one, other)
    await echo.answer()
    assert [len(call) for call in echo.calls] == [3, 1]


@pytest.mark.parametrize("seed", range(5))
@in_a_loop
async def test_results_reach_their_callers_whatever_the_order_of_replies(seed):
    choice, echo, expected = random.Random(seed), Echo(), {}
    for number in range(100):
        contents = [b"%d/%d" % (number, n) for n in range(choice.choice([1, 1, 3, 70]))]
        expected[await echo.submit(*contents)] = contents
        assert len(echo.replies) <= MOST_CALLS
        if choice.random() < 0.5:
            await echo.answer(choice.randrange(len(echo.replies)))
    while echo.replies:
        await echo.answer(-1)
    assert all(future.result() == contents for future, contents in expected.items())
    assert max(map(len, echo.calls)) == 32


@pytest.mark.parametrize(
    ("images_per_second", "least", "most"), [(10_000, 5000, 15_000), (4, 64, 128), (1, 16, 60)]
)
@in_a_loop
async def test_the_queue_is_as_long_as_suits_the_model(images_per_second, least, most):
    batcher, admitted = Echo(1 / images_per_second).batcher, []
    with contextlib.suppress(Unavailable):
        while len(admitted) <= most:
            batcher.check_room()
            admitted.append(batcher.submit([item(b"a")]))
    assert least <= len(admitted) <= most
    for future in admitted:
        future.cancel()
    batcher.check_room()


@in_a_loop
async def test_many_tiles_neither_hold_up_nor_keep_out_a_single_image():
    echo = Echo(seconds_per_image=0.25)
    await echo.submit(*[b"tile"] * 250)
    echo.batcher.check_room()
    with pytest.raises(Unavailable):
        echo.batcher.check_room(has_tiles=True)
    single = await echo.submit(b"single")
    for _ in range(MOST_CALLS + 2):
        await echo.answer()
    assert single.result() == [b"single"]


@in_a_loop
async def test_calls_stay_large_when_the_worker_itself_is_slow(clock):
    """Smaller calls would serve fewer images in each long turn, and the turns would stay long."""
    echo = Echo()
    echo.batcher.pace.record(clock.monotonic() - 0.032, 32)
    echo.batcher.pace.per_image = 1
    await echo.submit(*[b"a"] * 32)
    assert [len(call) for call in echo.calls] == [32]


@in_a_loop
async def test_a_failed_call_fails_those_behind_it_at_once():
    echo = Echo()
    futures = [await echo.submit(b"a"), await echo.submit(b"b")]
    echo.replies.pop().set_exception(Unavailable("gone"))
    await settle()
    assert [str(future.exception()) for future in futures] == ["gone", "gone"]
    assert echo.calls == [[b"a"]]
