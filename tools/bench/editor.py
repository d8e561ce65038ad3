#!/usr/bin/env python3
"""Times `willfit lsp` from an edit to its diagnostics, and watches its memory (on Linux).

Exits with 1 if either misses its target. docs/server.md has the figures.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lsp_client import Client

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "test" / "EndToEnd" / "Measured" / "Inputs" / "models" / "resnet.wf"
SCENARIO = """
scenario train {
  model = ResNet()
  batch = 64
  optimizer = AdamW()
  device = "a100-40gb"
}
"""
TYPED = "  x = x |> Dropout(0.1)"
TARGET_MS = 30
TARGET_GROWTH_MIB = 1


def replacement(line: int, start: int, end: int, text: str) -> dict[str, Any]:
    ends = [{"line": line, "character": column} for column in (start, end)]
    return {"range": {"start": ends[0], "end": ends[1]}, "text": text}


def edits(lines: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """By turns a keystroke of a new line, and a new batch size once that line is gone again."""
    blank, batch = lines.index(""), lines.index("  batch = 64")
    blank = lines.index("", blank + 1)
    for size in itertools.cycle(range(10, 100, 30)):
        for column, key in enumerate(TYPED):
            yield "typing a line", replacement(blank, column, column, key)
        yield "typing a line", replacement(blank, 0, len(TYPED), "")
        for step in range(len(TYPED) + 1):
            yield "changing the batch", replacement(batch, 10, 12, str(size + step))


def resident_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def cpu_ms(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


def percentile(samples: list[float], rank: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--willfit", default=str(ROOT / "build" / "bin" / "willfit"))
    parser.add_argument("--edits", type=int, default=10_000)
    options = parser.parse_args()
    if options.edits < 100:
        parser.error("--edits must be at least 100")

    text = MODEL.read_text().replace("  layer fc", "\n  layer fc") + SCENARIO
    document = {"uri": MODEL.as_uri()}
    client = Client(options.willfit)
    pid = client.process.pid
    client.request("initialize", {"capabilities": {}})
    client.notify("textDocument/didOpen", {"textDocument": {**document, "text": text}})
    assert client.receive()["params"]["diagnostics"] == []
    whole = {"start": {"line": 0, "character": 0}, "end": {"line": 999, "character": 0}}

    wall: dict[str, list[float]] = {}
    cpu: dict[str, list[float]] = {}
    memory: list[float] = []
    script = itertools.islice(edits(text.split("\n")), options.edits)
    for version, (kind, edit) in enumerate(script, 1):
        change = {"textDocument": {**document, "version": version}, "contentChanges": [edit]}
        used, start = cpu_ms(pid), time.perf_counter()
        client.notify("textDocument/didChange", change)
        published = client.receive()["params"]
        wall.setdefault(kind, []).append(1000 * (time.perf_counter() - start))
        assert published["version"] == version
        assert kind == "typing a line" or published["diagnostics"] == []
        # As an editor does, so that a leak in hints would show too.
        assert client.request("textDocument/inlayHint", {"textDocument": document, "range": whole})
        cpu.setdefault(kind, []).append(cpu_ms(pid) - used)
        memory.append(resident_mib(pid))
    client.close()

    for kind, times in wall.items():
        print(
            f"{kind}: {len(times)} edits, median {percentile(times, 50):.1f} ms, "
            f"95th percentile {percentile(times, 95):.1f} ms; the server's CPU time, with hints: "
            f"median {percentile(cpu[kind], 50):.1f} ms, 95th {percentile(cpu[kind], 95):.1f} ms"
        )
    tenth = options.edits // 10
    early, late = max(memory[:tenth]), max(memory[-tenth:])
    print(f"resident memory: {early:.1f} MiB in the first tenth, {late:.1f} MiB in the last")
    is_fast = all(percentile(times, 95) < TARGET_MS for times in wall.values())
    return 0 if is_fast and late - early < TARGET_GROWTH_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
