"""No run that ran out of memory may get the verdict `fits`: full_card.py RUNS.csv DEVICES.csv"""

import csv
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

runs, devices = Path(sys.argv[1]), Path(sys.argv[2])
# The driver's share and the largest context, so that the ceiling's allocator has just the limit.
OUTSIDE_MIB = 450 + 1024


def judge(run, limit=None):
    words = ["willfit", "report", "zoo:" + run["model"].replace("vgg19", "vgg16"), "--format=json"]
    words += ["--model", "VGG([2, 2, 4, 4, 4])"] * (run["model"] == "vgg19")
    words += ["--batch", run["batch"], "--optimizer", run["optimizer"] + "()", "-D", "side=86"]
    words += ["--device", "limited" if limit else run["card"]]
    devices.write_text(f"limited, {(limit or 0) + OUTSIDE_MIB}, 8.6\n")
    environment = os.environ | {"WILLFIT_DEVICES": str(devices)}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    return json.loads(done.stdout)["scenarios"][0]["device"]


errors, failures = [], 0
for run in csv.DictReader(runs.read_text().splitlines()):
    whole = judge(run)
    if run["used_bytes"]:
        assert int(run["used_bytes"]) <= whole["upper_bytes"], run
        errors.append(abs(whole["reserved_bytes"] / int(run["used_bytes"]) - 1))
    else:
        assert whole["verdict"] in ("unlikely", "no"), run
        failures += 1
    for limit in map(int, run["failed_in_mib"].split()):
        # Under the floor there is nothing to get wrong.
        if (limit + 270) << 20 >= whole["lower_bytes"]:
            assert judge(run, limit)["verdict"] != "fits", (run, limit)
            failures += 1
median = statistics.median(errors)
print(f"{failures} runs ran out of memory")
print(f"reserved: {len(errors)} runs, median {median:.1%}, worst {max(errors):.1%}")
assert median <= 0.05
