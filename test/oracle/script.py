#!/usr/bin/env python3
"""Run a training script on the CPU, and print its peak: script.py SCRIPT.py [ARGUMENT...]

The peak is that of PyTorch's allocator over the whole script, less kernel scratch.
"""

import contextlib
import itertools
import os
import runpy
import sys

import torch
from measure import record


def main() -> None:
    sys.argv.pop(0)
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))

    def run() -> None:
        with contextlib.redirect_stdout(sys.stderr):
            runpy.run_path(sys.argv[0], run_name="__main__")

    events = itertools.chain(*record([run], torch.device("cpu")))
    print(max(itertools.accumulate(each.size for each in events if not each.is_scratch)))


if __name__ == "__main__":
    main()
