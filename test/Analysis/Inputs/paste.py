"""Paste each remedy into a shell, and require the figure that it claims: paste.py MODEL [FLAGS]"""

import json
import shlex
import subprocess
import sys


def run(*flags):
    words = ["willfit", "report", *sys.argv[1:], *flags]
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


def report(*flags):
    [scenario] = json.loads(run("--format", "json", *flags))["scenarios"]
    return scenario


remedies = report()["remedies"]
assert remedies
text = run()
print(text)
listed = text.split("What would make it fit")[1].split("\n\n")[0].splitlines()[2::2]
for remedy, line in zip(remedies, listed, strict=True):
    assert shlex.split(line) == remedy["flags"], line
    device = report(*remedy["flags"])["device"]
    assert device["verdict"] == remedy["verdict"] in ("fits", "likely"), remedy
    assert device["expected_bytes"] == remedy["expected_bytes"], remedy
