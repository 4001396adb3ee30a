"""Runs the named operators, or all, on one image, since racecheck is too slow for more."""

import sys
import time

from detectd_runtime import libraries
from detectd_runtime.kernels import Library
from tests.operators.cases import Example, cases_of
from tests.operators.device import KernelWork

# The cases that reach the most shared memory, where that is not an operator's first.
CHOSEN = {
    "DetectdBatchedNms": ("caffe",),
    "DetectdDenseDecode": ("v8-seg",),
    "DetectdNormalize": ("ssd", "image"),
    "DetectdRegion": ("voc", "tree-one-class-a-box"),
    "DetectdTopK": ("image-best", "class-short"),
}

if __name__ == "__main__":
    library = Library(libraries.plugins())
    for name in sys.argv[1:] or library.operators:
        cases = {case.name: case for case in cases_of(name)}
        for case in map(cases.get, CHOSEN.get(name, list(cases)[:1])):
            start = time.monotonic()
            inputs = Example(library.operators[name], case, "float16").inputs(1)
            KernelWork(library, name, case.attributes, inputs).run()
            print(f"{name} {case.name}: ran in {time.monotonic() - start:.1f} s", flush=True)
