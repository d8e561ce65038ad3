"""Make each remedy by its fix-it and by its flags, and require its figure: RECIPE [FLAGS]"""

import json
import re
import subprocess
import sys
from pathlib import Path

recipe, flags = Path(sys.argv[1]), sys.argv[2:]


def answer(command, path, *more):
    words = ["willfit", command, str(path), "--format", "json", *flags, *more]
    return json.loads(subprocess.run(words, capture_output=True, check=False).stdout)


def need(path, *more):
    return answer("report", path, *more)["scenarios"][0]["device"]["expected_bytes"]


def fixed(fixits):
    lines = recipe.read_bytes().splitlines(keepends=True)
    text = b"".join(lines)

    def offset(line, column):
        return len(b"".join(lines[: line - 1])) + column - 1

    for fix in reversed(fixits):
        begin = offset(fix["line"], fix["column"])
        end = offset(fix["end_line"], fix["end_column"])
        text = text[:begin] + fix["replacement"].encode() + text[end:]
    return text


remedies = answer("report", recipe)["scenarios"][0]["remedies"]
remedies = [remedy for remedy in remedies if remedy["recipe_keys"]]
[verdict] = answer("check", recipe)["diagnostics"]
notes = [note for note in verdict["notes"] if note.get("fixits")]
edited = recipe.with_stem("edited")
for remedy, note in zip(remedies, notes, strict=True):
    print(", ".join(remedy["recipe_keys"]))
    edited.write_bytes(text := fixed(note["fixits"]))
    for line in recipe.read_bytes().splitlines(keepends=True):
        assert line.partition(b"#")[2] in text, line
    assert len(set(re.findall(rb"\r\n?|\n", text))) == 1, text
    assert need(edited) == remedy["expected_bytes"], text
    assert need(recipe, *remedy["flags"]) == remedy["expected_bytes"], remedy
