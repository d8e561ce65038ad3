"""Holds the built-in cards to the manual's table of readings, and asks for each by name."""

import json
import re
import subprocess
import sys
from pathlib import Path


def ask(*words: str) -> str:
    return subprocess.run(["willfit", *words], capture_output=True, text=True, check=True).stdout


manual, model = sys.argv[1:]
readings = {}
for row in re.findall(r"^\| `.*", Path(manual).read_text(), re.MULTILINE):
    _, names, memory, _, driver, *_ = row.split("|")
    for name in re.findall(r"`(.+?)`", names):
        readings[name] = [int(cell.replace(",", "")) * 2**20 for cell in (memory, driver)]

cards = json.loads(ask("devices", "--format", "json"))["devices"]
table = {card["name"]: [card["capacity_bytes"], card["driver_bytes"]] for card in cards}
assert table == readings, [
    name for name in table | readings if table.get(name) != readings.get(name)
]

spellings = [name.upper().replace("-", "_") for name in table]
rows = ask("sweep", model, "--vary", "device=" + ",".join(spellings), "--format", "jsonl")
for name, row in zip(table, rows.splitlines(), strict=True):
    assert f'"{name}"' in row, (name, row)
