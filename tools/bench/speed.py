#!/usr/bin/env python3
"""Times willfit beside MemTracker and torchinfo, and against its targets (on Linux).

Exits with 1 if a target is missed. docs/speed.md has the figures. The two rivals run under
WILLFIT_PYTHON, which needs PyTorch, torchvision and torchinfo.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = os.environ.get("WILLFIT", str(ROOT / "build" / "bin" / "willfit"))
SCRATCH = tempfile.TemporaryDirectory()
# A copy, as an installed one is. The file that a linker wrote is slower to map.
WILLFIT = shutil.copy(shutil.which(BUILT) or BUILT, SCRATCH.name)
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
LLAMA_8B = LLAMA_405B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
}
DEEPSEEK_V3 = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
RECIPE = """
base_model: {model}
adapter: qlora
load_in_4bit: true
lora_r: 32
lora_target_linear: true
sequence_len: 4096
micro_batch_size: 8
gradient_checkpointing: true
bf16: true
"""
RESNET = ["zoo:resnet50", "--mode", "train", "--batch", "16", "--device", "a100-40gb"]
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


def seconds_of(words: Sequence[str], repeats: int) -> float:
    """The median of runs without GNU time, whose own start would count."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([WILLFIT, *words], capture_output=True, check=False)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def willfit(*words: str, repeats: int = 21) -> Run:
    return Run(seconds_of(words, repeats), *measure([WILLFIT, *words]))


def ratio(timed: Callable[[], float], unit: Callable[[], float], rounds: int = 11) -> float:
    """The two take turns, since a shared machine's speed drifts."""
    return statistics.median(timed() / unit() for _ in range(rounds))


def in_turns(words: Sequence[str], unit: Sequence[str], repeats: int) -> float:
    """One question's time, as a multiple of that of a quicker one, which is repeated."""
    return ratio(lambda: seconds_of(words, 1), lambda: seconds_of(unit, repeats))


def rival(tool: str, model: str, batch: str) -> Run:
    script = str(Path(__file__).with_name("rivals.py"))
    mib, output = measure([PYTHON, script, tool, model, batch])
    took, peak = output.split()
    return Run(float(took), mib, peak)


def target(name: str, figure: float, most: float, unit: str) -> bool:
    print(
        f"{name:58}{figure:9.2f} {unit:4}{'within' if figure <= most else 'MISSES':>8} {most:.4g}"
    )
    return figure <= most


def show(name: str, run: Run) -> None:
    print(f"{name:58}{run.seconds * 1000:9.2f} ms{run.mib:10.0f} MiB")


def model_folder(folder: Path, name: str, config: Mapping[str, object]) -> str:
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "config.json").write_text(json.dumps(config))
    return str(folder / name)


def beside_rivals() -> bool:
    print(f"{'AdamW training on the CPU':28}{'':12}{'time':>12}{'memory':>12}{'error':>10}")
    for case in json.loads(MEASURED.read_text()):
        name, flags = case["file"].removeprefix("zoo:"), case["flags"]
        if name not in MODELS or "AdamW()" not in flags:
            continue
        batch = flags[flags.index("--batch") + 1]
        ours = willfit("report", case["file"], "--format", "json", *flags)
        rows = [("willfit", ours, json.loads(ours.output)["scenarios"][0]["peak_bytes"])]
        for tool in ("MemTracker", "torchinfo"):
            run = rival(tool, name, batch)
            rows.append((tool, run, int(run.output)))
        for tool, run, peak in rows:
            error = 100 * (peak / case["measured"]["peak_bytes"] - 1)
            figures = f"{run.seconds * 1000:9.0f} ms{run.mib:8.0f} MiB{error:+9.1f}%"
            print(f"{f'{name}, batch {batch}':28}{tool:12}{figures}")
    print()
    share = ratio(
        lambda: seconds_of(["report", *RESNET], 201),
        lambda: rival("MemTracker", "resnet50", "16").seconds,
        rounds=5,
    )
    return target("ResNet-50's report, in thousandths of MemTracker's time", share * 1000, 1, "")


def keystrokes(folder: Path) -> list[bool]:
    report = ["report", *RESNET]
    small = willfit(*report, repeats=301)
    show("ResNet-50 training with a verdict", small)
    met = [
        target("  its memory", small.mib, 30, "MiB"),
        target("  compiled, against eager", in_turns([*report, "--compile"], report, 3), 3, "x"),
    ]
    llama = [model_folder(folder, "8b", LLAMA_8B), "--mode", "train", "--device", "rtx-4090"]
    deepseek = [model_folder(folder, "v3", DEEPSEEK_V3), "--mode", "generate", "--device", "h200"]
    for name, words, reports in (
        ("fit for ResNet-50", RESNET, 5),
        ("fit with remedies: Llama-3-8B training on an RTX 4090", llama, 10),
        ("fit with its plan: DeepSeek-V3 generating on H200s", deepseek, 30),
    ):
        show(name, willfit("fit", *words, repeats=11))
        met.append(
            target("  in those reports", in_turns(["fit", *words], report, 21), reports, "x")
        )
    return met


def large_models(folder: Path) -> list[bool]:
    model = model_folder(folder, "405b", LLAMA_405B)
    llama = [model, "--mode", "train", "--device", "h100-80gb", "--checkpoint", "blocks"]
    spread = [*llama, "--accumulate", "32", "--parallel"]
    spread.append("[Tensor(8, sequence=True), Pipeline(16), FSDP(8)]")
    large = willfit("report", *spread)
    alone = willfit("report", *llama[:5])
    fit_large = in_turns(["fit", *spread], ["report", *spread], 3)
    return [
        target("Llama-3.1-405B training with a verdict", alone.seconds * 1000, 100, "ms"),
        target("  checkpointed on 1,024 GPUs", large.seconds * 1000, 100, "ms"),
        target("  fit on them, against report", fit_large, 5, "x"),
    ]


def serving(folder: Path) -> list[bool]:
    large = [model_folder(folder, "405b", LLAMA_405B), "--device", "h200"]
    vllm = [*large, "--engine", "VLLM(tensor_parallel_size=8)"]
    llama = [*large, "--quantize", 'GGUF("Q4_K_M")', "--engine", "LlamaCpp(gpus=2, ctx_size=8192)"]
    small = [model_folder(folder, "8b", LLAMA_8B), "--device", "l4", "--engine"]
    small.append("VLLM(max_model_len=65536)")
    questions = {
        "Llama-3.1-405B served by vLLM": ["report", *vllm],
        "Llama-3.1-405B served by llama.cpp": ["report", *llama],
        "fit with remedies: Llama-3-8B under vLLM on an L4": ["fit", *small],
    }
    return [
        target(name, willfit(*words).seconds * 1000, 100, "ms") for name, words in questions.items()
    ]


def untargeted(folder: Path) -> None:
    model = model_folder(folder, "8b", LLAMA_8B)
    recipe = folder / "qlora.yml"
    recipe.write_text(RECIPE.format(model=json.dumps(model)))
    compiled = ["--mode", "train", "--device", "h200", "--compile"]
    questions = {
        "A QLoRA recipe for Llama-3-8B, on an H200": ["report", str(recipe), "--device", "h200"],
        "  fit with remedies, on an RTX 4090": ["fit", str(recipe), "--device", "rtx-4090"],
        "Llama-3-8B training, compiled": ["report", model, *compiled],
        "fit for ResNet-50, compiled": ["fit", *RESNET, "--compile"],
    }
    for name, words in questions.items():
        show(name, willfit(*words, repeats=7))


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
    line = "x = x |> Linear(8, 8, bias=False) |> relu\n"  # a product, and an activation
    met = []
    for form in ("written out", "by a loop"):
        questions = []
        for operators in (2_000, 20_000, 200_000):
            count = operators // 2
            body = (
                line * count if form == "written out" else f"for i in range({count}) {{\n{line}}}"
            )
            model = folder / f"{operators}.wf"
            model.write_text(f"model M {{\ninput x: f32[-1, 8]\n{body}\noutput x\n}}\n")
            questions.append(["report", str(model), "--mode", "train", "--depth", "0"])
        runs = [willfit(*words, repeats=3) for words in questions]
        print(f"{form}:", ", ".join(f"{r.seconds:.3f} s and {r.mib:.0f} MiB" for r in runs))
        slower = max(in_turns(b, a, 5) for a, b in itertools.pairwise(questions))
        larger = max(b.mib / a.mib for a, b in itertools.pairwise(runs))
        met.append(target("  time, for ten times the operators", slower, 11, "x"))
        met.append(target("  memory, likewise", larger, 11, "x"))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave out the two rivals")
    parser.add_argument(
        "--configs", type=Path, default=HUB_CONFIGS, help="a folder of Hugging Face models' folders"
    )
    options = parser.parse_args()
    met = [] if options.alone else [beside_rivals()]
    folder = Path(SCRATCH.name)
    met += keystrokes(folder) + large_models(folder) + serving(folder)
    untargeted(folder)
    met += sweeps(folder) + growth(folder)
    met += hub_configs(options.configs)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
