"""Holds a framework's reader to a file of cases: keys.py CASES

The file begins with the recipe that all cases share. Each case is a line `--- FLAGS`, the keys that
it adds or replaces, and lines that say what must come of them:

  => NAME VALUE     a setting, or another figure of the report
  => doubt TEXT     a doubt has this text; a case has no others
  => error TEXT     likewise an error
  => note TEXT      a note has this text
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = Path(__file__).with_name("small_llama.json")


def entries(text):
    return {each.split(":")[0]: each for each in re.findall(r"^\w.*\n(?:[ -].*\n)*", text, re.M)}


def mistakes(recipe, flags, expected):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recipe.yml")
        path.write_text(recipe)
        words = ["willfit", "report", MODEL, "--recipe", path, "--format", "json", *flags]
        answer = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=False).stdout)
    report = (answer["scenarios"] or [{"settings": {}}])[0]
    figures = report | report["settings"]
    remarks = {"error": [], "warning": [], "doubt": report.get("doubts", [])}
    for each in answer["diagnostics"]:
        remarks[each["severity"]].append(each["message"])
    for name, value in expected:
        if name in remarks or name == "note":
            if not any(value in text for text in remarks.get(name, report.get("notes", []))):
                yield f"no {name} has {value}"
        elif str(figures.get(name)) != value:
            yield f"{name} is {figures.get(name)}, not {value}"
    for kind, texts in remarks.items():
        for text in texts:
            if not any(name == kind and value in text for name, value in expected):
                yield f"unexpected {kind}: {text}"


shared, *cases = re.split(r"^---", Path(sys.argv[1]).read_text(), flags=re.M)
failed = False
for case in cases:
    flags, body = case.split("\n", 1)
    keys = entries(shared) | entries(body)
    expected = re.findall(r"^=> (\w+) (.*)", body, re.M)
    assert expected, case
    for mistake in mistakes("".join(keys.values()), shlex.split(flags), expected):
        print(f"{''.join(entries(body).values())}  {mistake}\n")
        failed = True
sys.exit(failed)
