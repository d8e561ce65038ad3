"""Checks and prints the classes of each `model_type` that the zoo declares: families.py ZOO"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

os.environ["WILLFIT_PYTHON"] = "no-python"  # or an unknown class would be traced
SHALLOW = {"num_hidden_layers": 1, "num_experts_per_tok": 2}


def check(kind, *architectures):
    sections = {"text_config": SHALLOW, "vision_config": SHALLOW}
    config = SHALLOW | sections | {"model_type": kind, "architectures": architectures}
    words = ["willfit", "check", "-"]
    return subprocess.run(words, input=json.dumps(config), capture_output=True, text=True)


def offered(refusal):
    return re.findall(r"`([\w-]+)`", refusal.stderr.split("is none of")[1].split(". ")[0])


text = "".join(path.read_text() for path in Path(sys.argv[1]).glob("*.wf"))
kinds = sorted(re.findall(r'\bmodel_type="([^"]+)"', text))
assert len(set(kinds)) == len(kinds), "a type is declared twice"
for kind in kinds:
    classes = offered(check(kind, "Unknown"))
    for name in classes:
        done = check(kind, name)
        assert done.returncode == 0 and "warning" not in done.stderr, (name, done.stderr)
    print(f"{kind}:", *classes)
