"""Makes a snapshot of each recorded trace, and prints its figures as the index does."""

import json
import subprocess
import sys
from pathlib import Path

from recorder import BASE, Gpu, dumps

for path in map(Path, sys.argv[2:]):
    gpu = Gpu()
    for line in path.read_text().splitlines():
        record, *words = line.split()
        if record == "#" or record.startswith("init_"):
            continue
        at, size, *rest = [*map(int, words), 0]
        at -= BASE
        if record in ("alloc", "segment_alloc"):
            gpu.log(record, at, size)
        elif record == "free":
            gpu.log("free_completed", at, size)
        elif record == "final_segment":
            gpu.segment(at, size, action=None)
        elif record == "final_block":
            block = {"address": BASE + at, "requested_size": size, "size": rest[0]}
            gpu.blocks[at] = {**block, "state": "active_allocated"}
    Path(sys.argv[1]).write_bytes(dumps(gpu))
    words = ["willfit", "report", sys.argv[1], "--format=json"]
    (found,) = json.loads(subprocess.check_output(words))["snapshot"]["gpus"]
    print(
        f"{path.name}\tallocs={found['allocations']} new_segments={found['new_segments']}",
        f"peak_allocated={found['peak_allocated_bytes']}",
        f"peak_reserved={found['peak_reserved_bytes']}",
    )
