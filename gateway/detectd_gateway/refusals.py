"""Keeps refusals from crowding out the work.

Refusing an upload costs a worker over half of what serving it does. Callers that try again at once
would fill each turn of its event loop, and a call to Triton takes several turns.
"""

import asyncio
from time import perf_counter

TURNS, LONGEST_SECONDS = 30, 2


async def hold() -> None:
    """Wait before a refusal: no time to speak of in an idle worker, and longer the busier it is."""
    started = perf_counter()
    await asyncio.sleep(0)
    await asyncio.sleep(min(LONGEST_SECONDS, TURNS * (perf_counter() - started)))
