"""Holds the floor, expected figure and ceiling to runs on real cards: bound.py CASES.json"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

errors, floors, ceilings = [], [], []
for case in json.loads(Path(sys.argv[1]).read_text()):
    words = ["willfit", "report", case.get("file", "-"), "--format", "json", *case["flags"]]
    source = case.get("source", "")
    done = subprocess.run(words, input=source, capture_output=True, text=True, check=False)
    [got] = json.loads(done.stdout)["scenarios"]
    device, used = got["device"], case["measured"]["used_bytes"]
    if case["measured"].get("out_of_memory"):
        assert device["verdict"] in ("unlikely", "no"), case["id"]
        continue
    assert device["lower_bytes"] <= used <= device["upper_bytes"], case["id"]
    errors.append(abs(device["expected_bytes"] / used - 1))
    if used > 8 << 30:
        floors.append(1 - device["lower_bytes"] / used)
        ceilings.append(device["upper_bytes"] / used - 1)
for name, gaps in (("expected", errors), ("floor", floors), ("ceiling", ceilings)):
    print(f"{name}: {len(gaps)} runs, median {statistics.median(gaps):.1%}, worst {max(gaps):.1%}")
assert statistics.median(errors) <= 0.01
assert max(floors) <= 0.25
assert max(ceilings) <= 0.2
