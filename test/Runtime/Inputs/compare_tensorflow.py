"""Holds willfit against recorded peaks: compare_tensorflow.py CASES.json.gz"""

import gzip
import json
import statistics
import subprocess
import sys

errors = []
with gzip.open(sys.argv[1]) as file:
    cases = json.load(file)
for case in cases:
    for mode in ("infer", "train"):
        flags = ["--mode", mode, "--batch", str(case["batch"]), "--format", "json"]
        flags += ["--optimizer", "Adam()"] * (mode == "train")
        answer = subprocess.check_output(
            ["willfit", "report", "-", *flags], input=json.dumps(case["model"]), text=True
        )
        peak = json.loads(answer)["scenarios"][0]["peak_with_scratch_bytes"]
        errors.append(100 * (peak / case[mode] - 1))
        print(f"{case['name']} {mode}: {peak} for {case[mode]}, {errors[-1]:+.1f}%")
sizes = [abs(each) for each in errors]
held = sum(each <= 15 for each in sizes)
print(f"{held} of {len(sizes)} within 15%, median {statistics.median(sizes):.1f}%")
sys.exit(4 * held < 3 * len(sizes) or statistics.median(sizes) > 8)
