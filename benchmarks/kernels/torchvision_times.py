"""Times torchvision's operators in a process of their own, which may be another Python.

Reads a JSON list of calls, each naming its arrays' files, and prints their microseconds.
"""

import json
import sys
from itertools import pairwise
from statistics import median

import numpy as np
import torch
from torchvision import ops

from benchmarks.kernels.method import REPEATS, RUNS_IN_GRAPH


def microseconds(function, files, keywords):
    tensors = [torch.from_numpy(np.load(file)).cuda() for file in files]
    operator, graph = getattr(ops, function), torch.cuda.CUDAGraph()
    operator(*tensors, **keywords)
    with torch.cuda.graph(graph):
        for _ in range(RUNS_IN_GRAPH):
            operator(*tensors, **keywords)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return 1000 * median(start.elapsed_time(end) for start, end in pairwise(events)) / RUNS_IN_GRAPH


if __name__ == "__main__":
    print(json.dumps([microseconds(*call) for call in json.load(sys.stdin)]))
