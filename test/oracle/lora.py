#!/usr/bin/env python3
"""Hold the `lora` setting against peft, on shrunken configs and a small network of images.

    lora.py [--only REGEX] [--record FILE] [--events]

The exit status is 1 if a count differs, or a peak by more than --within percent.
"""

import argparse
import json
import re
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface import build, compiled, flags_of, inputs_of, judge
from huggingface_cases import FAMILIES, Config
from measure import Measurement, measure
from oracle import NOT_JUDGED, Case

CONVOLUTIONS = """model Net {
  input x: f32[-1, 3, 32, 32]
  layer stem = Conv2d(3, 16, 3, padding=1)
  layer down = Conv2d(16, 32, 3, stride=2)
  layer mix = Conv1d(32, 24, 5)
  layer fc = Linear(24, 10)
  output (x |> stem |> relu |> down |> flatten(2) |> mix).mean(2) |> fc
}
"""
ALL: Config = {"target_modules": "all-linear"}
DROP: Config = {"lora_dropout": 0.1}
DORA: Config = {"use_dora": True}
BF16: Config = {"dtype": "bf16"}
AUTOCAST: Config = {"autocast": "bf16"}
CHECKPOINT: Config = {"checkpoint": "blocks"}
INFER: Config = {"mode": "infer"}
PLAIN: Config = {"autocast": None, "accumulate": 1, "clip_grad_norm": None}
PLAIN |= {"keep_output": "no", "zero_grad": "after_step"}


def config_of(kind: str, head: str = "", **keys: Any) -> Config:
    prefix, heads, small, _ = FAMILIES[kind]
    return {"model_type": kind, "architectures": [prefix + (head or heads[0])]} | small | keys


def cases() -> Iterator[tuple[Config | None, Config, Config]]:
    """A config, or None for the network of images; peft's arguments; the step's settings."""
    llama = config_of("llama")
    embedding = {"target_modules": ["embed_tokens", "lm_head", "v_proj"]}
    for settings in ({}, BF16, AUTOCAST, BF16 | AUTOCAST, BF16 | CHECKPOINT, BF16 | INFER):
        for lora in ({}, ALL | DROP, DORA, DORA | DROP, embedding):
            yield llama, lora, settings
        yield None, {"target_modules": ["stem", "down", "mix"]} | DROP, settings
    for settings in ({}, BF16):
        yield llama, {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}, settings
        tied = config_of("llama", tie_word_embeddings=True)
        yield tied, {"modules_to_save": ["lm_head"]}, settings
        yield tied, {"modules_to_save": ["embed_tokens", "lm_head"]}, settings
        yield tied, {"modules_to_save": ["embed_tokens"]}, settings
        yield tied, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, settings
        yield tied, {"trainable_token_indices": [0, 1, 2]}, settings
        yield llama, {"trainable_token_indices": {"embed_tokens": [5, 6]}}, settings
        for kind in ("mixtral", "gpt_oss"):
            experts = ["experts.gate_up_proj", "experts.down_proj"]
            yield config_of(kind), {"target_modules": [], "target_parameters": experts}, settings
        for bias in ("all", "lora_only"):
            yield config_of("opt"), {"bias": bias}, settings
    yield llama, {"target_modules": r".*\.1\.mlp\.(up|down)_proj", "r": 4}, {}
    yield llama, {"layers_to_transform": [1], "target_modules": ["o_proj"]}, {}
    yield llama, ALL | {"exclude_modules": ["down_proj"]}, {}
    yield llama, ALL | {"exclude_modules": r".*\.0\.mlp\..*"}, {}
    yield llama, ALL | {"rank_pattern": {r"^model\.layers\.0\..*": 2, "v_proj": 24}}, {}
    yield config_of("opt"), {"lora_bias": True}, {}
    second: Config = {"layers_to_transform": [1], "target_modules": ["q", "v"]}
    yield config_of("t5"), second, {}
    yield config_of("t5"), second | {"layers_pattern": "block"}, {}
    yield config_of("opt"), DORA | ALL, {}
    for kind in ("llama", "bert", "roberta"):
        classifier = config_of(kind, "ForSequenceClassification")
        yield classifier, {"task_type": "SEQ_CLS"}, BF16
        yield classifier, ALL | {"task_type": "SEQ_CLS"}, {}
        yield classifier, ALL, {}
    for kind in FAMILIES:
        yield config_of(kind), ALL, {}
        if kind in peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING:
            yield config_of(kind), {}, {}


def run(config: Config | None, lora: Config, settings: Config, flags: list[str]) -> Measurement:
    is_training = settings["mode"] == "train"
    scenario: Any = types.ModuleType("scenario")
    if config is None:
        exec(Case("-", flags, CONVOLUTIONS).willfit("export"), scenario.__dict__)
        model = scenario.make_model()
    else:
        model = build(config, torch.bfloat16 if "dtype" in settings else torch.float32)
        if "checkpoint" in settings:
            model.gradient_checkpointing_enable(
                {"use_reentrant": False, "preserve_rng_state": False}
            )
        scenario.example_inputs = lambda _: inputs_of(model, is_training)
        scenario.example_targets = lambda _: []
        scenario.compute_loss = lambda output, *_: output.loss
    adapted = peft.get_peft_model(model, peft.LoraConfig(**lora)).train(is_training)
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    scenario.make_model = lambda **_: compiled(adapted, settings)
    scenario.make_optimizers = lambda _: [torch.optim.SGD(trained)]
    return measure(scenario, PLAIN | settings, "cpu")


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--within", type=float, default=0, help="the error allowed, in percent")
    parser.add_argument("--record", type=Path, help="write the measured figures, for hold.py")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    records, held = [], 0
    for config, lora, given in cases():
        written = "LoRA(" + ", ".join(f"{key}={value!r}" for key, value in lora.items()) + ")"
        stem = config["architectures"][0] if config else "Net"
        name = " ".join([stem, written, *(f"{key}={value}" for key, value in given.items())])
        if not re.search(options.only, name) or (config is None and "checkpoint" in given):
            continue
        settings = {"mode": "train"} | given
        flags = flags_of(settings, config or {"model_type": "vit"})
        measured = run(config, lora, settings, flags)
        case = Case(
            "-", [*flags, "--lora", written], json.dumps(config) if config else CONVOLUTIONS
        )
        held += judge(name, case, measured, options.within, options.events)
        figures = {key: n for key, n in measured.figures.items() if key not in NOT_JUDGED}
        records.append(
            {"id": name, "source": case.source, "flags": case.flags, "measured": figures}
        )
    if options.record:
        options.record.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    print(f"{held} of {len(records)} hold")
    return 0 if records and held == len(records) else 1


if __name__ == "__main__":
    sys.exit(main())
