"""Plants a difference in a long run of like blocks, among scratch, and has it found."""

import csv
import json
import random
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from recorder import Gpu, backward, dumps, forward

path, *model = sys.argv[1:]
table = subprocess.check_output(["willfit", "timeline", *model, "--format=csv"], text=True)
rows = [row for row in csv.DictReader(table.splitlines()) if row["event"] in ("allocate", "free")]
rows = [row for row in rows if row["tensor_bytes"] != "0"]
allocations = [index for index, row in enumerate(rows) if row["event"] == "allocate"]
LEAK = 77_777_777


def compare(planted, has_frames, fails_at=None):
    rng, gpu, live = random.Random(0), Gpu(), defaultdict(list)
    places = iter(range(0, 1 << 44, 1 << 28))
    gpu.segment(0, 1 << 44)
    for step in range(3):
        for index, row in enumerate(rows):
            size = int(row["tensor_bytes"])
            if row["event"] == "free":
                if not live[size]:  # it is from before the step
                    gpu.log("free_completed", next(places), size)
                else:
                    gpu.free(live[size].pop())
                continue
            stack = backward("MmBackward0") if row["phase"] != "forward" else forward(index)
            if index == planted:
                gpu.alloc(next(places), LEAK, forward(1, "clone") if has_frames else [])
            if (step, index) == (2, fails_at):
                gpu.oom(size, 0)
                break
            live[size].append(at := next(places))
            gpu.alloc(at, size, stack if has_frames else [])
            if rng.random() < 0.3:
                gpu.alloc(at := next(places), 3_000_001 + 1024 * rng.randrange(999))
                gpu.free(at)
    Path(path).write_bytes(dumps(gpu))
    report = subprocess.check_output(["willfit", "report", *model, path, "--format=json"])
    return json.loads(report)["snapshot"]["comparisons"][0]


for has_frames in (True, False):
    found = compare(allocations[20], has_frames)
    assert found["found"] and found["paired_allocations"] == len(allocations), found
    assert found["first_difference"]["after_allocations"] == 20, found
    assert found["first_difference"]["run"]["bytes"] == LEAK, found
    found = compare(None, has_frames, fails_at=allocations[50])
    assert found["cut_short"] and found["paired_allocations"] == 51, found
    assert found["first_difference"] is None, found
