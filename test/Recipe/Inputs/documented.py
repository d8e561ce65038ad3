"""Holds docs/recipe-keys.md to the keys that the readers look up: documented.py ROOT"""

import re
import sys
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(sys.argv[1])
READERS = {
    "`TrainingArguments`": "Frameworks/Trainer.cpp Frameworks/Compiling.cpp",
    "TRL": "Frameworks/Trl.cpp",
    "axolotl": "Frameworks/Axolotl/*.cpp",
    "LLaMA-Factory": "Frameworks/LlamaFactory.cpp",
    "torchtune": "Frameworks/Torchtune/*.cpp",
    "accelerate": "Launch/Accelerate.cpp",
    "`fsdp_config`": "Launch/Fsdp.cpp",
    "DeepSpeed": "Launch/DeepSpeed.cpp",
}
LOOKUP = r'\w*\["\w+"\]|option\("\w+"\)|(?:anyOf\(|hasAny\(|doubtEach\([^{;]*)\{[^}]*\}'

_, *parts = re.split(r"^##+ (.*)\n", (ROOT / "docs/recipe-keys.md").read_text(), flags=re.M)
sections = dict(zip(parts[::2], parts[1::2], strict=True))
files = {
    title: [path for glob in globs.split() for path in sorted((ROOT / "lib/Recipe").glob(glob))]
    for title, globs in READERS.items()
}
code = {title: "".join(path.read_text() for path in paths) for title, paths in files.items()}
mistakes = [f"no reader for {title}" for title in sections.keys() - READERS.keys()]
for path in (ROOT / "lib/Recipe/Frameworks").rglob("*.cpp"):
    if not any(path in paths for paths in files.values()):
        mistakes.append(f"no section for {path.name}")


def names(text):
    return {
        word for span in re.findall("`(.*?)`", text) for word in re.findall(r"[\w*]*\w[\w*]*", span)
    }


for title, source in code.items():
    text = sections[title]
    # TRL and LLaMA-Factory build on `TrainingArguments`.
    known = names(text + (sections["`TrainingArguments`"] if "readTrainingArg" in source else ""))
    for key in sorted(set(re.findall(r'"(\w+)"', " ".join(re.findall(LOOKUP, source))))):
        if not any(fnmatch(key, name) for name in known):
            mistakes.append(f"{title}: `{key}` is read, and not documented")
    words = set(re.findall(r"\w+", "".join(code.values())))
    rows = re.findall(r"^\|(.*?)\|", text, re.M)
    for key in sorted(names(" ".join(rows) + text.partition("Not modelled")[2])):
        # Some keys are put together from a prefix and a name.
        if not any(fnmatch(word, key) or ("_" in word and word in key) for word in words):
            mistakes.append(f"{title}: `{key}` is documented, and not read")
sys.exit("\n".join(mistakes) or 0)
