"""Require that every batch up to `fit`'s answers has their verdict: prefix.py MODEL [FLAGS]"""

import json
import subprocess
import sys


def run(command, *flags):
    words = ["willfit", command, *sys.argv[1:], *flags]
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


answer = json.loads(run("fit", "--format=json"))["scenarios"][0]["fit"]
safe, expected = answer["safe"], answer["expected"]
assert 0 < safe <= expected, answer
batches = ",".join(map(str, range(1, expected + 2)))
rows = run("sweep", "--format=jsonl", "--vary", f"batch={batches}").splitlines()
verdicts = [json.loads(row)["device"]["verdict"] for row in rows]
assert set(verdicts[:safe]) == {"fits"}, verdicts
assert set(verdicts[:expected]) <= {"fits", "likely"}, verdicts
# Nor do the answers give anything away.
assert verdicts[safe] != "fits" and verdicts[expected] not in ("fits", "likely"), verdicts
