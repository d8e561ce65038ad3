"""Reads snapshots through the package, in a folder that make.py and runs.py have filled."""

import sys

import willfit

MIB = 1 << 20

found = willfit.read_snapshot("fragmented.pickle", device="t4")
(gpu,) = found.gpus
assert (gpu.peak_allocated_bytes, gpu.peak_reserved_bytes) == (80 * MIB, 80 * MIB)
assert found.out_of_memory and found.out_of_memory.cause == "fragmentation"
assert found.out_of_memory.avoided_by_expandable_segments is True
assert found.out_of_memory.outside_bytes == gpu.capacity_bytes - 82 * MIB
assert gpu.lines[0].source == {"file": "/home/me/proj/net.py", "line": 7, "function": "forward"}
assert repr(found).startswith("Out of memory, from fragmentation")

found = willfit.read_snapshot("copies.pickle", sys.argv[1], batch=1024)
assert found.out_of_memory is None
assert found.comparison and found.comparison["first_difference"]["run"]["bytes"] == 6 * MIB

for call, words in (
    (lambda: willfit.read_snapshot("cut.pickle"), "cut short"),
    (lambda: willfit.read_snapshot("need.pickle", batch=2), "`--batch` is for a model"),
    (lambda: willfit.read_snapshot("need.pickle", sys.argv[1], batch=-1), "batch"),
    (lambda: willfit.analyze("need.pickle"), "`read_snapshot`"),
):
    try:
        call()
    except willfit.WillfitError as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)
