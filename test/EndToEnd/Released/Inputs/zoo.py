"""What the zoo offers, as lines. Run alone, it prints a release's zoo.txt: zoo.py ZOO_FOLDER"""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[()]|[^\s()]+')


def hyperparameters(dumped):
    """`width (keyword bias True)` gives `width` and `bias=`. The sign says it may be left out."""
    names, depth, tokens = [], 0, TOKEN.findall(dumped)
    for index, token in enumerate(tokens):
        if depth == 0:
            names.append(f"{tokens[index + 2]}=" if token == "(" else token)
        depth += (token == "(") - (token == ")")
    return names


@functools.cache
def declarations(file):
    """The file's imports, and the hyperparameters of each (kind, name) that it declares."""
    words = ["willfit", "dump", f"zoo:{file}", "--after", "parse"]
    text = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False).stdout
    found = re.findall(r"^(model|const|dim|scenario) (\w+)(.*)", text, re.MULTILINE)
    return re.findall(r"^import zoo\.(\w+)", text, re.MULTILINE), {
        (kind, name): hyperparameters(rest) if kind == "model" else [] for kind, name, rest in found
    }


def visible(file):
    """What `import zoo.FILE` brings, so that a name may move to a file that this one imports."""
    imports, own = declarations(file)
    return {key: names for each in imports for key, names in visible(each).items()} | own


def parameter_count(file):
    """Of `zoo:FILE` alone, or None if it holds no whole model."""
    words = ["willfit", "report", f"zoo:{file}", "--format", "json"]
    done = subprocess.run(words, capture_output=True, check=False)
    return json.loads(done.stdout)["scenarios"][0]["parameters"] if done.returncode == 0 else None


if __name__ == "__main__":
    for stem in sorted(path.stem for path in Path(sys.argv[1]).glob("*.wf")):
        if (count := parameter_count(stem)) is not None:
            print("zoo", stem, "=", count)
        for (kind, name), names in declarations(stem)[1].items():
            print("zoo-name", stem, kind, name, *names)
