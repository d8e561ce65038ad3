"""Holds each row of recipes/RUNS.tsv to a training figure and its settings: published.py FILES"""

import csv
import json
import subprocess
import sys
from pathlib import Path

FILES = Path(sys.argv[1])
# The text that each setting, or the doubts, must have. A recipe has no doubts unless they are here.
UNLIMITED = {"doubts": "`tokenizer.max_seq_len`"}
EXPECTED = {
    "llama-3/qlora.yml": {
        "batch": "2",
        "seq": "4096",
        "quantize": "NF4",
        "optimizer": "PagedAdamW32bit",
    },
    "instruct-dpo-lora-8b.yml": {"objective": "dpo", "quantize": "Int8", "eval_batch": "2"},
    "fft-8b-liger-fsdp.yaml": {"kernels": "Liger", "parallel": "offload=True, version=1"},
    "qlora-fsdp-70b.yaml": {"quantize": "upcast=False", "parallel": "FSDP(2", "reentrant": "True"},
    "32b-qlora.yaml": {"kernels": "[cut_cross_entropy, LoRAKernels()]", "offload": "checkpoints"},
    "8b-lora-fused-attn.yaml": {"attention": "flash", "doubts": "`fused_attn_kernel: true`"},
    "27b-qlora.yaml": {"optimizer": "TorchaoAdamW4bit", "reentrant": "False", "eval_batch": "0"},
    "gemma-3-4b-qlora.yml": {"eval_batch": "2", "doubts": "`unfrozen_parameters`"},
    "lora-singlegpu.yaml": {"accumulate": "8", "lora": "r=8", "doubts": "`use_kernels: true`"},
    "fft-fsdp2.yaml": {"parallel": "FSDP(8", "optimizer": "TorchaoAdamW8bit", "doubts": "sinks"},
    "fft-fsdp2-offload.yaml": {"parallel": "offload=True", "doubts": "`use_kernels: true`"},
    "fsdp-tp-cp.yaml": {
        "parallel": "Tensor(2), Context(2",
        "seq": "8192",
        "doubts": "fused kernel",
    },
    "qwen3_lora_sft.yaml": {"lora": "all-linear", "checkpoint": "blocks", "reentrant": "True"},
    "qwen3_lora_dpo.yaml": {"objective": "dpo", "trainer": "llamafactory", "accumulate": "8"},
    "qwen3_full_sft.yaml": {"parallel": "ZeRO(4, stage=3", "dtype": "bf16", "autocast": "None"},
    "8B_lora_single_device.yaml": dict(lora="dtype=bf16", kernels="ChunkedLoss", **UNLIMITED),
    "8B_qlora_single_device.yaml": dict(quantize="torchao=True", **UNLIMITED),
    "8B_full_single_device.yaml": dict(optimizer_in_backward="True", **UNLIMITED),
    "70B_lora.yaml": dict(parallel="FSDP(8)", lora="r=16", **UNLIMITED),
    "sft/config_full.yaml": {"batch": "16", "parallel": "ZeRO(8, stage=3", "objective": "sft"},
    "dpo/config_full.yaml": {"objective": "dpo", "parallel": "version=1", "seq": "1024"},
    "dpo/config_qlora.yaml": {"objective": "dpo", "lora": "r=128", "quantize": "NF4"},
}


def mistakes(row):
    words = ["willfit", "report", FILES / row["model"], "--gpus", row["gpus"], "--format", "json"]
    for name in filter(None, (row["recipe"], row["with"])):
        words += ["--recipe", FILES / "recipes" / name]
    answer = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    (report,) = answer["scenarios"]
    found = report["settings"] | {"doubts": report["doubts"]}
    (expected,) = (each for name, each in EXPECTED.items() if row["recipe"].endswith(name))
    for name, text in ({"mode": "train", "gpus": row["gpus"], "doubts": "[]"} | expected).items():
        if text not in str(found[name]):
            yield f"{name} is {found[name]}, without {text}"
    state = sum(report[f"{kind}_bytes"] for kind in ("parameter", "optimizer"))
    if report["peak_bytes"] <= state:
        yield "the peak has no room for activations"


with (FILES / "recipes/RUNS.tsv").open() as table:
    rows = list(csv.DictReader(table, delimiter="\t"))
assert rows
sys.exit("\n".join(f"{row['recipe']}: {each}" for row in rows for each in mistakes(row)) or 0)
