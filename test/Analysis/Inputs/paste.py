"""Pass each remedy back as flags, and require the figure that it claims: paste.py MODEL [FLAGS]"""

import json
import subprocess
import sys


def report(*flags):
    words = ["willfit", "report", "--format", "json", *sys.argv[1:], *flags]
    [scenario] = json.loads(subprocess.run(words, capture_output=True, check=False).stdout)[
        "scenarios"
    ]
    return scenario


remedies = report()["remedies"]
assert remedies
for remedy in remedies:
    flags = []
    for name, text in remedy["settings"].items():
        value = json.loads(text) if text[0] in '["' else text
        flags += [f"--{name}={each}" for each in (value if isinstance(value, list) else [value])]
    device = report(*flags)["device"]
    assert device["verdict"] == remedy["verdict"] in ("fits", "likely"), remedy
    assert device["expected_bytes"] == remedy["expected_bytes"], remedy
