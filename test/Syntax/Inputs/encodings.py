"""Saves each kind of input in several ways, and prints what willfit makes of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

MODEL = """# Modèle
model Réseau {
 input entrée: f32[2, 8]
 é = 1; layer réserve = ReLU()
 output entrée \\
   |> Linear(8, 4)
}"""
KERAS = """{"class_name": "Sequential", "config": {"name": "réseau", "layers": [
 {"class_name": "InputLayer", "config": {"name": "entrée", "batch_shape": [null, 8]}},
 {"class_name": "Dense", "config": {"name": "couché", "units": 4}}]}}"""
GPT2 = """{"_name_or_path": "modèle", "model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
 "n_layer": 1, "n_embd": 2, "n_head": 1, "vocab_size": 3, "n_positions": 4}"""
CANDIDATES = '{"batch": 2}\n{"device": "cárte"}'
DEVICES = "name, memory, capability\ncárte, 20 GiB, 8.6"
WAYS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "utf16be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "unmarked": lambda text: text.encode("utf-16-le"),
    "appended": lambda text: text.encode("utf-16") + b"\n",
    "utf32": lambda text: text.encode("utf-32"),
    "latin1": lambda text: text.encode("latin-1"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "nbsp": lambda text: text.replace(" ", "\u00a0").encode(),
}


def willfit(*words):
    environment = os.environ | {"WILLFIT_DEVICES": "devices.csv"}
    return subprocess.check_output(["willfit", *words], env=environment)


def report(path):
    return json.loads(willfit("report", "--format", "json", path))


Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
os.chdir(sys.argv[1])
for way, save in WAYS.items():
    # A path need not be UTF-8 either.
    model = os.fsdecode("modèle à.wf".encode("latin-1" if way == "latin1" else "utf-8"))
    files = {model: MODEL, "keras.json": KERAS, "config.json": GPT2, "devices.csv": DEVICES}
    for name, text in files.items():
        Path(name).write_bytes(save(text))
    answer = report(model)
    [warning] = answer["diagnostics"]
    sarif = json.loads(willfit("check", "--format", "sarif", model))
    [result] = sarif["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["region"]["startColumn"] == warning["column"]
    counts = [report(name)["scenarios"][0]["parameters"] for name in ("keras.json", "config.json")]
    print(
        way, answer["scenarios"][0]["peak_bytes"], f"{warning['line']}:{warning['column']}", counts
    )
    # JSON Lines knows no such space.
    if way != "nbsp":
        Path("candidates").write_bytes(save(CANDIDATES))
        rows = willfit("sweep", model, "--candidates", "candidates", "--format", "jsonl")
        first, second = map(json.loads, rows.splitlines())
        assert first["peak_bytes"] == 240 and second["device"]["capacity_bytes"] == 20 << 30, way
