"""Writes runs of net.wf at a batch of 1024, three steps each: runs.py FOLDER"""

import sys
from pathlib import Path

from recorder import MIB, Gpu, dumps, forward, frames

WEIGHTS_AND_INPUT = [1024 * 2048 * 4, 2048 * 4, 2048 * 512 * 4, 512 * 4, 4 * MIB]
BLAS = frames("at::cuda::getCurrentCUDABlasHandle()") + forward(5)


def run(copies=False, keeps=False, fails=False):
    gpu = Gpu()
    gpu.segment(0, 1024 * MIB)
    places = iter(range(0, 1024 * MIB, 16 * MIB))

    def alloc(size, stack=()):
        gpu.alloc(at := next(places), size, stack)
        return at

    for size in WEIGHTS_AND_INPUT:
        alloc(size, frames(("train.py", 3, "<module>")))
    for step in range(3):
        first = alloc(8 * MIB, forward(5))
        if step == 0:
            gpu.free(alloc(9 * MIB, BLAS))
        gpu.free(alloc(MIB, forward(5)))  # a kernel's scratch
        if fails and step == 2:
            gpu.oom(8 * MIB, 0, forward(5, "relu"))
            break
        hidden = alloc(8 * MIB, forward(5, "relu"))
        if not keeps:
            gpu.free(first)
        copy = alloc(6 * MIB, forward(6, "clone")) if copies else None
        output = alloc(2 * MIB, forward(7))
        for at in [*[first] * keeps, *[copy] * copies, hidden, output]:
            gpu.free(at)
    return dumps(gpu)


for name in ("same", "copies", "keeps", "fails"):
    flags = {} if name == "same" else {name: True}
    (Path(sys.argv[1]) / f"{name}.pickle").write_bytes(run(**flags))
