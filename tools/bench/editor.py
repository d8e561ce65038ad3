#!/usr/bin/env python3
"""Times `willfit lsp` from an edit to its diagnostics, alone and in a burst, and watches its
memory (on Linux).

Exits with 1 if any misses its target. docs/server.md has the figures.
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
LARGE = """import zoo.deepseek_v3
scenario train {
  model = CausalLM(DeepseekV3Model())
  batch = 10
  optimizer = AdamW()
  device = "h200"
}
"""
BURST_EDITS = 10
KEY_INTERVAL_S = 0.03
# From the last edit of a burst to its diagnostics, as a multiple of a lone edit's time.
TARGET_BURST = 1.5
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


def time_burst(client: Client, versions: Iterator[int], count: int) -> tuple[float, float]:
    """Milliseconds from the last edit to the answer of a hover, and to the diagnostics."""
    document = {"uri": "untitled:large"}
    for _ in range(count):
        time.sleep(KEY_INTERVAL_S)
        version = next(versions)
        edit = replacement(3, 10, 12, str(10 + version % 90))
        change = {"textDocument": {**document, "version": version}, "contentChanges": [edit]}
        client.notify("textDocument/didChange", change)
    start = time.perf_counter()
    place = {"textDocument": document, "position": {"line": 2, "character": 12}}
    client.send({"id": "hover", "method": "textDocument/hover", "params": place})
    hovered = published = 0.0
    while not (hovered and published):
        message = client.receive()
        elapsed = 1000 * (time.perf_counter() - start)
        if message.get("id") == "hover":
            assert message["result"]
            hovered = elapsed
        elif message["params"].get("version") == version:
            assert "out-of-memory" in [each["code"] for each in message["params"]["diagnostics"]]
            published = elapsed
    return hovered, published


def keeps_up_with_bursts(program: str, repeats: int) -> bool:
    client = Client(program)
    client.request("initialize", {"capabilities": {}})
    client.notify(
        "textDocument/didOpen", {"textDocument": {"uri": "untitled:large", "text": LARGE}}
    )
    client.receive()
    versions = itertools.count(1)
    medians: list[float] = []
    for count in (1, BURST_EDITS):
        samples = [time_burst(client, versions, count) for _ in range(repeats)]
        hover, diagnostics = map(statistics.median, zip(*samples, strict=True))
        print(
            f"DeepSeek-V3, {count} in a row: hover {hover:.0f} ms, diagnostics {diagnostics:.0f} ms"
        )
        medians.append(diagnostics)
    client.close()
    return medians[1] < TARGET_BURST * medians[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--willfit", default=str(ROOT / "build" / "bin" / "willfit"))
    parser.add_argument("--edits", type=int, default=10_000)
    parser.add_argument("--bursts", type=int, default=9)
    options = parser.parse_args()
    if options.bursts < 1:
        parser.error("--bursts must be at least 1")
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
    keeps_up = keeps_up_with_bursts(options.willfit, options.bursts)
    return 0 if is_fast and keeps_up and late - early < TARGET_GROWTH_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
