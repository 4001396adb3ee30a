"""Every side is timed as replays of a CUDA graph of several runs, so no host time counts."""

RUNS_IN_GRAPH = 5
REPEATS = 9
