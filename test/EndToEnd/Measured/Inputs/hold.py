"""Holds willfit to recorded figures: hold.py CASES.json

Counts and shapes must be equal. So must bytes, to within the 1 KiB that PyTorch's wrapped Python
numbers can make up. A case has a `source`, or a `file` beside the list, and may allow its
bytes to be `within` a percentage. Its `recipe` is given as a JSON file.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SLACK = 1024
listing = Path(sys.argv[1])
cases = json.loads(listing.read_text())
held = exact = 0
for case in cases:
    model = case.get("file", "-")
    words = ["willfit", "report", model, "--format", "json", *case["flags"]]
    with tempfile.TemporaryDirectory() as folder:
        if "recipe" in case:
            Path(folder, "recipe.json").write_text(json.dumps(case["recipe"]))
            words += ["--recipe", f"{folder}/recipe.json"]
        answer = subprocess.check_output(
            words, input=case.get("source"), text=True, cwd=listing.parent
        )
    [got] = json.loads(answer)["scenarios"]
    got |= got["estimates"]
    got["output_shape"] = got["outputs"] and got["outputs"][0]["shape"]
    got["probes"] = [[probe["bytes_in_use"], probe["max_bytes_in_use"]] for probe in got["probes"]]
    got["layer_names"] = [layer["name"] for layer in got["layers"]]
    share = case.get("within", 0) / 100
    misses = {
        key: (got[key], truth)
        for key, truth in case["measured"].items()
        if got[key] != truth
        and (not key.endswith("_bytes") or abs(got[key] - truth) > max(SLACK, truth * share))
    }
    if misses:
        print(case["id"], misses)
    held += not misses
    exact += got["peak_bytes"] == case["measured"].get("peak_bytes")
print(f"{held} of {len(cases)} hold; {exact} peaks are exact to the byte")
sys.exit(not cases or held < len(cases))
