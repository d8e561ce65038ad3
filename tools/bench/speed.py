#!/usr/bin/env python3
"""Times willfit beside MemTracker and torchinfo, and against its targets (on Linux).

Exits with 1 if a target is missed. docs/speed.md has the figures. The two rivals run under
WILLFIT_PYTHON, which needs PyTorch, torchvision and torchinfo.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WILLFIT = os.environ.get("WILLFIT", str(ROOT / "build" / "bin" / "willfit"))
PYTHON = os.environ.get("WILLFIT_PYTHON", "python3")
MEASURED = ROOT / "test" / "tools" / "Zoo" / "Inputs" / "torchvision.json"
HUB_CONFIGS = ROOT.parent / "shared" / "files" / "hub"
MODELS = ["resnet50", "mobilenet_v2", "vit_b_16"]
LLAMA_405B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "num_hidden_layers": 126,
    "vocab_size": 128256,
    "dtype": "bfloat16",
}
CANDIDATE = """
model Net(width=16, depth=2) {
  input x: f32[-1, 3, 32, 32]
  for i in range(depth) { x = x |> Conv2d(_, width, 3, padding=1) |> BatchNorm2d() |> ReLU() }
  output x |> AdaptiveAvgPool2d(1) |> Flatten() |> Linear(_, 10)
}
"""


@dataclass
class Run:
    seconds: float
    mib: float
    output: str


def measure(words: list[str]) -> tuple[float, str]:
    """Gives the MiB and the output. A direct child of Python would count Python's own memory."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={usage.name}", *words]
        done = subprocess.run(timed, capture_output=True, text=True, check=False)
        if done.returncode > 1 or not done.stdout:
            sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
        return int(usage.read()) / 1024, done.stdout


def willfit(*words: str, repeats: int = 21) -> Run:
    """The time is the median of runs without GNU time, whose own start would count."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([WILLFIT, *words], capture_output=True, check=False)
        seconds.append(time.perf_counter() - start)
    return Run(statistics.median(seconds), *measure([WILLFIT, *words]))


def target(name: str, figure: float, most: float, unit: str) -> bool:
    print(
        f"{name:58}{figure:9.2f} {unit:4}{'within' if figure <= most else 'MISSES':>8} {most:.4g}"
    )
    return figure <= most


def beside_rivals() -> float:
    """Gives the seconds that MemTracker takes for ResNet-50."""
    print(f"{'AdamW training on the CPU':28}{'':12}{'time':>12}{'memory':>12}{'error':>10}")
    seconds = {}
    for case in json.loads(MEASURED.read_text()):
        name, flags = case["file"].removeprefix("zoo:"), case["flags"]
        if name not in MODELS or "AdamW()" not in flags:
            continue
        batch = flags[flags.index("--batch") + 1]
        ours = willfit("report", case["file"], "--format", "json", *flags)
        rows = [("willfit", ours, json.loads(ours.output)["scenarios"][0]["peak_bytes"])]
        for tool in ("MemTracker", "torchinfo"):
            script = str(Path(__file__).with_name("rivals.py"))
            mib, output = measure([PYTHON, script, tool, name, batch])
            took, peak = output.split()
            seconds[tool, name] = float(took)
            rows.append((tool, Run(float(took), mib, output), int(peak)))
        for tool, run, peak in rows:
            error = 100 * (peak / case["measured"]["peak_bytes"] - 1)
            figures = f"{run.seconds * 1000:9.0f} ms{run.mib:8.0f} MiB{error:+9.1f}%"
            print(f"{f'{name}, batch {batch}':28}{tool:12}{figures}")
    print()
    return seconds["MemTracker", "resnet50"]


def single_questions(folder: Path, tracker_seconds: float | None) -> list[bool]:
    resnet = ["zoo:resnet50", "--mode", "train", "--batch", "16", "--device", "a100-40gb"]
    small = willfit("report", *resnet, repeats=301)
    most = tracker_seconds / 400 if tracker_seconds else 0.01
    config = folder / "config.json"
    config.write_text(json.dumps(LLAMA_405B))
    llama = [str(config), "--mode", "train", "--device", "h100-80gb", "--checkpoint", "blocks"]
    spread = [*llama, "--accumulate", "32", "--parallel"]
    spread.append("[Tensor(8, sequence=True), Pipeline(16), FSDP(8)]")
    large = willfit("report", *spread)
    alone = willfit("report", *llama[:5])
    compiled = willfit("report", *resnet, "--compile", repeats=101).seconds / small.seconds
    fit_small = willfit("fit", *resnet, repeats=41).seconds / small.seconds
    fit_large = willfit("fit", *spread, repeats=7).seconds / large.seconds
    return [
        target("ResNet-50 training with a verdict", small.seconds * 1000, most * 1000, "ms"),
        target("  its memory", small.mib, 30, "MiB"),
        target("  compiled, against eager", compiled, 3, "x"),
        target("  fit, against report", fit_small, 5, "x"),
        target("Llama-3.1-405B training with a verdict", alone.seconds * 1000, 100, "ms"),
        target("  checkpointed on 1,024 GPUs", large.seconds * 1000, 100, "ms"),
        target("  fit on them, against report", fit_large, 5, "x"),
    ]


def serving(folder: Path) -> list[bool]:
    config = folder / "config.json"
    config.write_text(json.dumps(LLAMA_405B))
    vllm = [str(config), "--device", "h200", "--engine", "VLLM(tensor_parallel_size=8)"]
    quantized = [str(config), "--device", "h200", "--quantize", 'GGUF("Q4_K_M")']
    llama = [*quantized, "--engine", "LlamaCpp(gpus=2, ctx_size=8192)"]
    return [
        target(
            f"Llama-3.1-405B served by {name}", willfit("report", *words).seconds * 1000, 100, "ms"
        )
        for name, words in (("vLLM", vllm), ("llama.cpp", llama))
    ]


def hub_configs(folder: Path) -> list[bool]:
    """The slowest report on a folder of real models' folders, of those that the zoo has."""
    # With no Python to trace it, a model that the zoo lacks is refused.
    untraced = os.environ | {"WILLFIT_PYTHON": str(folder / "absent"), "HF_HUB_OFFLINE": "1"}
    seconds = {}
    for model in sorted(path.parent for path in folder.glob("*/config.json")):
        words = ["report", str(model)]
        if subprocess.run([WILLFIT, *words], capture_output=True, env=untraced, check=False).stdout:
            seconds[model.name] = willfit(*words, repeats=5).seconds
    if not seconds:
        print(f"no config that willfit reads is in {folder}")
        return []
    slowest = max(seconds, key=seconds.__getitem__)
    print(f"{len(seconds)} configs, median {statistics.median(seconds.values()) * 1000:.0f} ms")
    return [target(f"  the slowest, {slowest}", seconds[slowest] * 1000, 150, "ms")]


def sweeps(folder: Path) -> list[bool]:
    flags = ["--mode", "train", "--device", "a100-40gb", "--format", "jsonl"]
    batches = "batch=" + ",".join(str(batch) for batch in range(1, 1001))
    resnet = willfit("sweep", "zoo:resnet50", *flags, "--vary", batches, repeats=3)
    model, candidates = folder / "net.wf", folder / "candidates.jsonl"
    model.write_text(CANDIDATE)
    lines = [{"model.width": 8 + i // 5, "model.depth": 1 + i % 5} for i in range(10_000)]
    candidates.write_text("".join(json.dumps(line) + "\n" for line in lines))
    search = willfit("sweep", str(model), *flags, "--candidates", str(candidates), repeats=3)
    return [
        target("sweep of 1,000 ResNet-50 training batch sizes", resnet.seconds, 2, "s"),
        target("sweep of 10,000 small models", search.seconds, 5, "s"),
    ]


def growth(folder: Path) -> list[bool]:
    """Ten times the operators may cost 12 times as much, which leaves room for the caches."""
    line = "x = x |> Linear(8, 8, bias=False) |> relu\n"  # a product, and an activation
    met = []
    for form in ("written out", "by a loop"):
        runs = []
        for operators in (2_000, 20_000, 200_000):
            count = operators // 2
            body = (
                line * count if form == "written out" else f"for i in range({count}) {{\n{line}}}"
            )
            model = folder / "long.wf"
            model.write_text(f"model M {{\ninput x: f32[-1, 8]\n{body}\noutput x\n}}\n")
            runs.append(willfit("report", str(model), "--mode", "train", "--depth", "0", repeats=3))
        print(f"{form}:", ", ".join(f"{r.seconds:.3f} s and {r.mib:.0f} MiB" for r in runs))
        pairs = [(runs[0], runs[1]), (runs[1], runs[2])]
        slower = max(b.seconds / a.seconds for a, b in pairs)
        larger = max(b.mib / a.mib for a, b in pairs)
        met.append(target("  time, for ten times the operators", slower, 12, "x"))
        met.append(target("  memory, likewise", larger, 12, "x"))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave out the two rivals")
    parser.add_argument(
        "--configs", type=Path, default=HUB_CONFIGS, help="a folder of Hugging Face models' folders"
    )
    options = parser.parse_args()
    tracker_seconds = None if options.alone else beside_rivals()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        met = single_questions(folder, tracker_seconds) + serving(folder)
        met += sweeps(folder) + growth(folder)
    met += hub_configs(options.configs)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
