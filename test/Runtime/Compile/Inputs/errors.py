"""How far compiled peaks are from recorded ones: errors.py CASES.json --median PERCENT

Every case must also lie within the margins that a report for a GPU says it takes. They are shares
of what the step allocates beyond what it starts with.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

SLACK = 1024


def willfit(command, source, *flags):
    words = ["willfit", command, "-", *flags]
    return subprocess.run(words, input=source, text=True, capture_output=True, check=True).stdout


def margins():
    model = "model M { input x: f32[8]; output exp(x) }"
    report = willfit("report", model, "--compile", "--device", "t4", "--format", "json")
    return map(int, re.search(r"floor takes (\d+)% less .*? ceiling (\d+)% more", report).groups())


def start_and_peak(case):
    dump = willfit("dump", case["source"], *case["flags"], "--after", "account-memory")
    return (int(re.search(rf"^{word} (\d+)", dump, re.MULTILINE)[1]) for word in ("start", "peak"))


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("cases", type=Path)
parser.add_argument("--median", type=float, required=True)
options = parser.parse_args()
below, above = margins()
errors, shortfalls, outside = [], [], []
for case in json.loads(options.cases.read_text()):
    start, peak = start_and_peak(case)
    truth = case["measured"]["peak_bytes"]
    errors.append(100 * (peak / truth - 1))
    shortfalls.append(100 * (truth - peak) / (peak - start))
    if abs(truth - peak) > SLACK and not -below <= shortfalls[-1] <= above:
        outside.append(f"{case['id']}: {peak:,} predicted, {truth:,} measured, from {start:,}")
median = statistics.median(map(abs, errors))
print(
    f"{len(errors)} cases: median error {median:.2f}%,",
    f"{sum(abs(error) <= 5 for error in errors)} within 5%,",
    f"from {min(errors):+.1f}% to {max(errors):+.1f}%",
)
print(
    f"The steps allocate from {min(shortfalls):+.1f}% to {max(shortfalls):+.1f}% of the prediction"
)
print(f"{len(outside)} outside the margins of -{below}% and +{above}%", *outside, sep="\n  ")
sys.exit(median > options.median or bool(outside))
