#!/usr/bin/env python3
"""Measure transformers' Trainer and TRL's trainers: the peak of two steps, set-up included.

    trainers.py [--only REGEX] [--record] [--trace]

It needs trl, peft and datasets. With --record the figures go to test/Step/Inputs/trainers.json,
which a test holds willfit to. A case that is recorded with the same flags is not run again.
"""

import argparse
import gc
import json
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import datasets
import measure
import peft
import tokenizers
import torch
import transformers
import trl
from trl.experimental import orpo

RECORDS = Path(__file__).parents[1] / "Step/Inputs/trainers.json"
WITHIN = 2
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 2000,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 1,
}
# A small vocabulary puts the peak inside the layers.
DEEP = SMALL | {"num_hidden_layers": 4, "intermediate_size": 512, "vocab_size": 100}
EXPERTS = {"num_local_experts": 16, "moe_intermediate_size": 32, "num_experts_per_tok": 2}
MODELS = {
    "llama": ("Llama", "llama", SMALL),
    "deep": ("Llama", "llama", DEEP),
    "qwen3": ("Qwen3", "qwen3", SMALL | {"head_dim": 16, "tie_word_embeddings": True}),
    "gemma2": ("Gemma2", "gemma2", SMALL | {"head_dim": 16, "sliding_window": 32}),
    "phi": ("Phi", "phi", DEEP | {"resid_pdrop": 0.1, "embd_pdrop": 0.1}),
    "qwen3_moe": ("Qwen3Moe", "qwen3_moe", SMALL | EXPERTS),
}
BF16 = {"dtype": "bf16", "autocast": True}
CHECKPOINT = {"checkpoint": True}
USUAL = BF16 | CHECKPOINT
# An objective of None is transformers' own Trainer.
CASES = [
    ("llama", None, {}),
    ("qwen3", None, {"autocast": True, "accumulate": 2}),
    ("gemma2", None, USUAL | {"lora": True}),
    ("llama", None, USUAL | {"batch": 1, "eval_batch": 8}),
    ("deep", None, {"autocast": True, "checkpoint": True, "batch": 1, "eval_batch": 16}),
    ("deep", None, CHECKPOINT | {"reentrant": True}),
    ("deep", None, CHECKPOINT | {"reentrant": True, "autocast": True}),
    ("deep", None, USUAL | {"reentrant": True, "lora": True}),
    ("llama", "sft", {}),
    ("llama", "sft", USUAL | {"batch": 1}),
    ("qwen3_moe", "sft", USUAL),
    ("llama", "sft", USUAL | {"batch": 1, "eval_batch": 8}),
    ("llama", "dpo", USUAL),
    ("llama", "dpo", {"dtype": "bf16", "checkpoint": True}),
    ("llama", "dpo", {"dtype": "bf16", "batch": 1}),
    ("llama", "dpo", USUAL | {"precompute": True}),
    ("llama", "dpo", USUAL | {"batch": 1, "eval_batch": 4}),
    ("qwen3", "dpo", {"autocast": True, "accumulate": 2, "batch": 1}),
    ("gemma2", "dpo", USUAL | {"lora": True}),
    ("phi", "dpo", BF16 | {"lora": True}),
    ("qwen3_moe", "dpo", USUAL),
    ("llama", "kto", USUAL),
    ("llama", "kto", {"dtype": "bf16", "lora": True}),
    ("qwen3", "kto", {"batch": 2, "accumulate": 2}),
    ("deep", "kto", USUAL),
    ("llama", "orpo", USUAL),
    ("gemma2", "orpo", {"dtype": "bf16", "lora": True}),
    ("qwen3", "orpo", {"batch": 1}),
    ("llama", "grpo", USUAL),
    ("llama", "grpo", {"dtype": "bf16", "beta": 0.1}),
    ("qwen3", "grpo", USUAL | {"lora": True, "beta": 0.1, "accumulate": 2}),
    ("deep", "grpo", USUAL | {"batch": 1, "accumulate": 16, "completion": 8}),
    ("deep", "grpo", CHECKPOINT | {"batch": 1, "accumulate": 8, "seq": 8, "completion": 24}),
]
DEFAULTS = {"dtype": "f32", "batch": 4, "seq": 64, "accumulate": 1, "completion": 16, "beta": 0.0}


def flags_of(objective, run):
    flags = f"--runtime cpu --dtype {run['dtype']} --batch {run['batch']} -D seq={run['seq']}"
    flags += f" --accumulate {run['accumulate']} --optimizer AdamW(fused=True) --clip-grad-norm 1"
    # GRPO's prompts are alike and its completions reach the limit, so nothing is padded.
    is_padded = objective != "grpo" and (run["batch"] > 1 or objective not in (None, "sft"))
    flags += " --padding" * is_padded
    flags += " --autocast bf16" * ("autocast" in run) + " --checkpoint blocks" * (
        "checkpoint" in run
    )
    flags += " --reentrant" * ("reentrant" in run)
    flags += " --lora LoRA(r=8,targets='all-linear',dropout=0.1)" * ("lora" in run)
    if "eval_batch" in run:
        flags += f" --eval-batch {run['eval_batch']} --padding"
    if objective == "grpo":
        objective = f"GRPO(generations=4,completion={run['completion']},beta={run['beta']})"
    elif "precompute" in run:
        objective = "DPO(precompute=True)"
    return [
        *flags.split(),
        *(["--objective", objective] if objective else ["--trainer", "transformers"]),
    ]


def make_tokenizer(size):
    words = tokenizers.models.WordLevel({f"w{index}": index for index in range(size)}, "w2")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    names = {"pad_token": "w0", "bos_token": "w1", "eos_token": "w1"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names)


def make_samples(objective, run, count):
    """Prompts are short, which is the worst case. Every other sample is padded, if others are."""
    seq = run["seq"]

    def text(length):
        return " w7" * length

    def sample(index):
        short = 4 * (index % 2) * (run["batch"] > 1 or "eval_batch" in run)
        if objective in (None, "sft"):
            return {"input_ids": [7] * (seq - short)}
        if objective == "grpo":
            return {"prompt": text(seq)}
        # The trainers add an end, and ORPO's a beginning too.
        rest = seq - 3 - (objective == "orpo")
        if objective == "kto":
            return {"prompt": text(2), "completion": text(rest - short), "label": index % 2 == 0}
        return {"prompt": text(2), "chosen": text(rest), "rejected": text(rest - 4)}

    return datasets.Dataset.from_list([sample(index) for index in range(count)])


def train(config, objective, run, folder):
    def build(*_, **__):
        dtype = torch.bfloat16 if run["dtype"] == "bf16" else torch.float32
        settings = transformers.AutoConfig.for_model(**config)
        return transformers.AutoModelForCausalLM.from_config(settings, dtype=dtype)

    model = build()
    tokenizer = make_tokenizer(config["vocab_size"])
    adapter = peft.LoraConfig(target_modules="all-linear", lora_dropout=0.1, task_type="CAUSAL_LM")
    arguments = {
        "output_dir": folder,
        "use_cpu": True,
        "max_steps": 2,
        "save_strategy": "no",
        "disable_tqdm": True,
        "train_sampling_strategy": "sequential",
        "per_device_train_batch_size": run["batch"],
        "gradient_accumulation_steps": run["accumulate"],
        "bf16": "autocast" in run,
        "gradient_checkpointing": "checkpoint" in run,
        "gradient_checkpointing_kwargs": {"use_reentrant": "reentrant" in run},
    }
    parts = {"train_dataset": make_samples(objective, run, 2 * run["batch"] * run["accumulate"])}
    if "eval_batch" in run:
        arguments |= {"eval_strategy": "steps", "eval_steps": 1}
        arguments["per_device_eval_batch_size"] = run["eval_batch"]
        parts["eval_dataset"] = make_samples(objective, run, 2 * run["eval_batch"])
    if objective is None:
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        model = peft.get_peft_model(model, adapter) if "lora" in run else model
        settings = transformers.TrainingArguments(**arguments)
        transformers.Trainer(model, settings, data_collator=collator, **parts).train()
        return
    generation = {"num_generations": 4, "max_completion_length": run["completion"]}
    generation |= {"beta": run["beta"], "generation_kwargs": {"eos_token_id": config["vocab_size"]}}
    trainer, settings, own = {
        "sft": (trl.SFTTrainer, trl.SFTConfig, {"loss_type": "nll"}),
        "dpo": (trl.DPOTrainer, trl.DPOConfig, {"precompute_ref_log_probs": "precompute" in run}),
        "kto": (trl.KTOTrainer, trl.KTOConfig, {}),
        "orpo": (orpo.ORPOTrainer, orpo.ORPOConfig, {"remove_unused_columns": False}),
        "grpo": (trl.GRPOTrainer, trl.GRPOConfig, generation),
    }[objective]
    if objective == "grpo":
        parts["reward_funcs"] = lambda completions, **_: list(range(len(completions)))
    parts |= {"processing_class": tokenizer, "peft_config": adapter if "lora" in run else None}
    # A reference model would be loaded from the model's folder.
    with mock.patch(f"{trainer.__module__}.create_model_from_path", build, create=True):
        trainer(model, args=settings(**arguments, **own), **parts).train()


def peak_of(config, objective, run, traces):
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        steps = measure.record([lambda: train(config, objective, run, folder)], torch.device("cpu"))
    live = peak = 0
    for event in (event for step in steps for event in step if not event.is_scratch):
        live += event.size
        peak = max(peak, live)
        if traces:
            print(f"{event.size:+10} {live:10} {event.where}")
    return peak


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", help="a regex over the cases' names; these are run again")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--trace", action="store_true", help="print every event")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    datasets.disable_progress_bars()
    old = json.loads(RECORDS.read_text()) if RECORDS.exists() else []
    known = {(each["source"], *each["flags"]): each["measured"] for each in old}
    records = []
    for model, objective, given in CASES:
        prefix, kind, sizes = MODELS[model]
        config = {"model_type": kind, "architectures": [f"{prefix}ForCausalLM"]} | sizes
        name = " ".join([model, objective or "trainer", *(f"{k}={v}" for k, v in given.items())])
        source, flags = json.dumps(config), flags_of(objective, DEFAULTS | given)
        measured = known.get((source, *flags))
        if re.search(options.only, name) if options.only else not measured:
            measured = {"peak_bytes": peak_of(config, objective, DEFAULTS | given, options.trace)}
            print(f"{name}: {measured['peak_bytes']}", flush=True)
        if measured:
            record = {"id": name, "source": source, "flags": flags}
            records.append(record | {"within": WITHIN, "measured": measured})
    if options.record:
        RECORDS.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


if __name__ == "__main__":
    main()
