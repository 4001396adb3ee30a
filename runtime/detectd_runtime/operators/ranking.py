"""The order of candidates: the higher score first, and on a tie the lower index."""

from collections.abc import Iterator

import numpy as np

from detectd_runtime.operators.arithmetic import Array


def best_first(scores: Array, run: int) -> Iterator[Array]:
    """Yield the positions of `scores`, none of them NaN, in order and at most `run` at a time.

    Most callers stop early, so only as much is sorted as has been asked for.
    """
    remaining, wanted = np.arange(len(scores)), 4 * run
    while len(remaining):
        values = scores[remaining]
        cut = max(len(values) - wanted, 0)
        taken = values >= np.partition(values, cut)[cut]
        order = remaining[taken][np.argsort(-values[taken], kind="stable")]
        yield from (order[start : start + run] for start in range(0, len(order), run))
        remaining, wanted = remaining[~taken], 4 * wanted
