#!/usr/bin/env python3
"""Times the refusal of models that run away. Exits with 1 if one takes over 2 s or 1 GiB."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import WILLFIT, measure, target

ENDLESS = "for i in range(1000000) {{ for j in range(1000000) {{ {} }} }}"
BODIES = {
    "arithmetic": "n = 0\n" + ENDLESS.format("n = n + 1"),
    "lists": "kept = []\n" + ENDLESS.format("kept.append([0] * 1000000)"),
    "operators": ENDLESS.format("x = relu(x)"),
    "operands": "many = [x] * 1000000\n" + ENDLESS.format("y = cat(many)"),
    "layers": ENDLESS.format("x = x |> Linear(8, 8)"),
    "weights": ENDLESS.format("x, state = x |> LSTM(8, 8, 1000)"),
    "batch norms": ENDLESS.format("x = x |> BatchNorm1d(8)"),
    "several at once": "for i in range(150000) { x = x |> Linear(8, 8) }\n"
    + ENDLESS.format("x = relu(x)"),
    "transformer layers": ENDLESS.format("x = x |> TransformerEncoderLayer(8, 2)"),
}


def seconds_to_refuse(model: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([WILLFIT, "check", model], capture_output=True, text=True, check=False)
    if "[limit-exceeded]" not in done.stderr:
        sys.exit(f"{model.stem} met no limit:\n{done.stderr}")
    return time.perf_counter() - start


def main() -> int:
    # Should a limit be missing, the run ends rather than the machine.
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for name, body in BODIES.items():
            model = Path(folder) / f"{name}.wf"
            model.write_text(f"model M {{\ninput x: f32[-1, 8]\n{body}\noutput x\n}}\n")
            seconds = statistics.median(seconds_to_refuse(model) for _ in range(3))
            mib, _ = measure([WILLFIT, "check", "--format", "json", str(model)])
            met += [target(name, seconds, 2, "s"), target("  its memory", mib, 1024, "MiB")]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
