"""Checks each command of pasted.txt: `=>` is its call or its error, and `?>` what it doubts."""

import json
import subprocess
import sys
from pathlib import Path


def read(command):
    words = ["willfit", "report", "--format=json", "--device=l4", "--", command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert "SECRET" not in done.stdout + done.stderr, command
    if not done.stdout:
        return done.stderr.strip().removeprefix("willfit: error: "), ""
    report = json.loads(done.stdout)
    if not report["scenarios"]:
        return report["diagnostics"][0]["message"], ""
    scenario = report["scenarios"][0]
    doubts = [each for each in scenario["doubts"] if each.endswith("to memory is not counted")]
    assert not doubts or scenario["device"]["verdict"] != "fits", command
    return scenario["settings"]["engine"], "".join(doubts).removeprefix("what ").split(" do")[0]


failures = 0
for case in Path(__file__).with_name("pasted.txt").read_text().strip().split("\n\n"):
    command, rest = case.split("\n=> ")
    call, _, doubted = rest.partition("\n?> ")
    saved = "\ufeff" + command.replace("\\\n", "\\ \n").replace("\n", "\r\n") + "\r\n"
    for text in (command, saved) if "\n" in command else (command,):
        if (found := read(text)) != (call, doubted):
            print(f"{text}\n  gives {found}\n  and not {(call, doubted)}")
            failures += 1
sys.exit(failures)
