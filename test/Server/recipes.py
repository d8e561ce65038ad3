# RUN: %python %s %t
import json
import os
import subprocess
import sys
from pathlib import Path

from fake_editor import Editor, has, same

CONFIG = (Path(__file__).parent.parent / "Recipe/Inputs/small_llama.json").read_text()
# A sequence's logits are 8,192 x 1,024 floats, or 32 MiB; with gradients, 512 overfill an L4.
RECIPE = """# My run.
base_model: ./tiny
micro_batch_size: 512  # as large as it goes
sequence_len: 8192
flash_attention: true
"""
SMALL = RECIPE.replace("512", "1")
NAME = "run.yml"

os.environ["HF_HOME"] = sys.argv[1] + "/hf"
editor = Editor("--device", "l4")
editor.save("tiny/config.json", CONFIG)


def verdict():
    [line] = [line for line in editor.hinted().splitlines() if "«" in line]
    assert line.startswith("micro_batch_size"), line
    return line.split("«")[1]


def codes():
    return [code for code, _ in editor.problems(NAME)]


# The unsaved text counts, and agrees with the command line.
editor.save(NAME, RECIPE)
editor.open(SMALL, NAME)
same(codes(), [])
has(verdict(), "fits in", "l4")
words = [os.environ["WILLFIT"], "report", "-", "--stdin-filename", editor.folder / NAME]
words += ["--device", "l4", "--format", "json"]
[report] = json.loads(subprocess.check_output(words, input=SMALL, text=True))["scenarios"]
has(editor.ask("hover", "micro_‸batch")["contents"]["value"], f"{report['peak_bytes']:,} bytes")
same(editor.ask("hover", "sequence_‸len"), None)
for method in ("formatting", "completion", "documentSymbol", "definition", "prepareRename"):
    same(editor.ask(method, "micro_‸batch"), None)

editor.replace("size: 1", "size: 512")
same(editor.problems(NAME), [("out-of-memory", "micro_batch_size: 512")])
has(verdict(), "does not fit in")

# Each remedy keeps the comments, the mark and the line ends, and leaves a recipe that may fit.
for text in (RECIPE, "\ufeff" + RECIPE.replace("\n", "\r\n")):
    editor.open(text, NAME)
    actions = editor.ask("codeAction", "‸micro_batch")
    assert any("micro_batch_size" in action["title"] for action in actions), actions
    for fixed in [editor.preview(action["edit"])[NAME] for action in actions]:
        assert fixed.startswith(text[:10]), fixed
        has(fixed, "  # as large as it goes")
        same(fixed.count("\r\n"), fixed.count("\n") if "\r" in text else 0)
        editor.open(fixed, NAME)
        assert "out-of-memory" not in codes(), fixed

editor.open("\ufeffmicro_batch_size: 512\nbase_model: ./tiny\nsequence_len: 8192\n", NAME)
same(editor.problems(NAME), [("out-of-memory", "micro_batch_size: 512")])
editor.open(RECIPE.replace("as large as it goes", "willfit: ignore[out-of-memory]"), NAME)
same(codes(), [])

# The recipe's own card goes before the server's.
editor.open("# willfit: device = a100-80gb\n" + SMALL, NAME)
has(verdict(), "a100")

# Files that it refers to, on disk and then unsaved.
editor.open(SMALL + "deepspeed: zero.json\n", NAME)
same(editor.problems(NAME), [("import-not-found", "deepspeed: zero.json")])
editor.save("zero.json", '{"zero_optimization": {"stage": 1}}')
editor.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": editor.uri("zero.json")}]})
assert "import-not-found" not in codes()
editor.open('{"zero_optimization": ', "zero.json")
same(editor.problems(NAME), [("syntax", "zero.json")])
editor.shut("zero.json")
editor.open(SMALL, NAME)
editor.open(CONFIG.replace("1024", "1048576"), "tiny/config.json")
same(codes(), ["out-of-memory"])
editor.shut("tiny/config.json")

# A model by name comes from the cache or not at all.
editor.open(SMALL.replace("./tiny", "some/model"), NAME)
same(editor.problems(NAME), [("import-not-found", "base_model: some/model")])
has(editor.diagnostics(NAME)[0]["message"], "nor in the cache", "`willfit check ")
cached = editor.folder / "hf/hub/models--some--model"
for path, text in (("refs/main", "a" * 40), (f"snapshots/{'a' * 40}/config.json", CONFIG)):
    (cached / path).parent.mkdir(parents=True)
    (cached / path).write_text(text)
editor.replace("My run", "A run")
has(verdict(), "fits in")

for name, text in [
    ("compose.yml", "services:\n  web: [\n"),
    ("job.yaml", "kind: Job\nenv:\n  base_model: x\n---\nkind: Pod\n"),
    ("package.json", '{"name": "x"}'),
    ("zero.json", '{"zero_optimization": {"stage": 2}}'),
    (NAME, "no: recipe\n"),
]:
    editor.open(text, name)
    same(editor.diagnostics(name), [])
    for method in ("inlayHint", "hover", "codeAction", "formatting", "completion"):
        same(editor.ask(method, "‸" + text), None)

# A client that can limit formatting to model files is told to.
editor = Editor(capabilities={"textDocument": {"formatting": {"dynamicRegistration": True}}})
editor.save("tiny/config.json", CONFIG)
editor.open(SMALL, NAME)
has(editor.ask("hover", "micro_‸batch")["contents"]["value"], "# willfit: device = CARD")
[registration] = editor.heard[0]["params"]["registrations"]
has(registration["registerOptions"]["documentSelector"], {"language": "willfit"})
