"""Runs both examples on the page of every diagnostic."""

import json
import re
import subprocess
import sys
from pathlib import Path

example = Path(sys.argv[1], "example.wf")
example.parent.mkdir(exist_ok=True)
listing = subprocess.check_output(["willfit", "explain"], text=True)
codes = [line.split()[0] for line in listing.splitlines()]
assert codes
for code in codes:
    page = subprocess.check_output(["willfit", "explain", code], text=True)
    sources = re.findall(r"```wf\n(.*?)```", page, re.DOTALL)
    for source, expected in zip(sources, ([code], []), strict=True):
        example.write_text(source)
        words = ["willfit", "check", "--format", "json", example]
        answer = json.loads(subprocess.run(words, capture_output=True, check=False).stdout)
        raised = [diagnostic["code"] for diagnostic in answer["diagnostics"]]
        assert raised == expected, f"{code}: {answer['diagnostics']}\n{source}"
