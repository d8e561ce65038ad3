"""Applies each fix of a recipe's verdict: fixes.py RECIPE SARIF JSON"""

import json
import subprocess
import sys
from pathlib import Path

recipe, sarif, report = map(Path, sys.argv[1:])
text = recipe.read_text()


def offset(line, column):
    return len("".join(text.splitlines(keepends=True)[: line - 1])) + column - 1


def span(region):
    end = offset(region.get("endLine", region["startLine"]), region["endColumn"])
    return offset(region["startLine"], region["startColumn"]), end


[result] = json.loads(sarif.read_text())["runs"][0]["results"]
place = result["locations"][0]["physicalLocation"]
assert place["artifactLocation"]["uri"] == str(recipe), place
assert text[slice(*span(place["region"]))] == "micro_batch_size: 512", place
fixes = [
    [
        (*span(each["deletedRegion"]), each["insertedContent"]["text"])
        for each in fix["artifactChanges"][0]["replacements"]
    ]
    for fix in result["fixes"]
]

[diagnostic] = json.loads(report.read_text())["diagnostics"]
assert fixes == [
    [
        (offset(e["line"], e["column"]), offset(e["end_line"], e["end_column"]), e["replacement"])
        for e in note["fixits"]
    ]
    for note in diagnostic["notes"]
    if note["fixits"]
]
for edits in fixes:
    fixed = text
    for begin, end, new in sorted(edits, reverse=True):
        fixed = fixed[:begin] + new + fixed[end:]
    assert "  # too many" in fixed, fixed
    words = ["willfit", "check", "-", "--stdin-filename", recipe]
    subprocess.run(words, input=fixed, text=True, check=True)
