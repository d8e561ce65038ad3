#!/usr/bin/env python3
"""Hold `compile` against torch.compile, on shrunken real models.

    compiled.py [--only REGEX] [--within PERCENT] [--record FILE] [--events] [--skip-kernels]

LoRA is measured only where peft is installed. The exit status is 1 if a case misses.
"""

import argparse
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import huggingface
import torch
import transformers
from families import HAS_PEFT, adapted, config_of
from fuzz import record
from huggingface_cases import FAMILIES, TRAIN, Config
from measure import Measurement
from oracle import Case, offer_skipping_kernels

Trial = tuple[str, Case, Callable[[], Measurement]]

WHOLE, BLOCKS = "Compile()", "Compile(layers=['blocks'])"
INFER: Config = {"mode": "infer"}
AUTOCAST: Config = TRAIN | {"autocast": "bf16"}
CHECKPOINT: Config = TRAIN | {"checkpoint": "blocks"}
CONFIGS = [
    ("bert", TRAIN),
    ("gpt2", TRAIN),
    ("gpt2", INFER),
    ("gemma2", TRAIN | {"dtype": "bf16"}),
    ("vit", AUTOCAST),
    ("mixtral", TRAIN | {"dtype": "bf16"}),
    ("llama", CHECKPOINT),
    ("llama", TRAIN | {"compile": BLOCKS}),
    ("llama", CHECKPOINT | {"compile": BLOCKS}),
    ("llama", TRAIN | {"attention": "eager"}),
]
ADAPTERS: Config = {"target_modules": "all-linear", "lora_dropout": 0.1}


def from_zoo(file: str, call: str, side: int) -> str:
    return f"import zoo.{file}\nscenario s {{ model = {call}; side = {side} }}\n"


VIT = from_zoo("vit", "ViT(8, 2, 64, 4, classes=10)", 64)
UNET = from_zoo("unet", "UNet(width=8, depth=2)", 32)
RECURRENT = """model Tagger {
  input tokens: i64[-1, 48]
  x = tokens |> Embedding(100, 32) |> LayerNorm(32) |> Dropout(0.1)
  x = LSTM(32, 48, batch_first=True)(x)[0]
  output x |> Linear(48, 96) |> GELU() |> Linear(96, 10) |> transpose(1, 2)
}
"""
STEP = ["--optimizer", "SGD()", "--loss", "CrossEntropyLoss()"]
MODELS = [
    ("zoo vit", VIT, STEP, WHOLE),
    ("zoo vit infer", VIT, [], WHOLE),
    ("zoo vit checkpoint", VIT, [*STEP, "--checkpoint", "blocks"], WHOLE),
    ("zoo vit budget", VIT, STEP, "Compile(activation_memory_budget=0.5)"),
    ("zoo vit blocks", VIT, STEP, "Compile(layers=['blocks'], loss=True)"),
    ("unet", UNET, STEP, WHOLE),
    ("unet infer", UNET, [], WHOLE),
    ("densenet", from_zoo("densenet121", "DenseNet([3, 1, 1, 1], 8, 16, 10)", 64), STEP, WHOLE),
    (
        "efficientnet",
        from_zoo("efficientnet_b0", "EfficientNet([(1, 3, 1, 16, 1), (4, 5, 2, 24, 2)], 10)", 48),
        STEP,
        WHOLE,
    ),
    ("convnext", from_zoo("convnext", "ConvNeXt(16, [1, 1, 1, 1], classes=10)", 96), STEP, WHOLE),
    ("lstm", RECURRENT, STEP, WHOLE),
]


def run_exported(case: Case) -> Measurement:
    return case.measure(case.predict()["settings"], "cpu")


def run_with_peft(config: Config, settings: Config, flags: list[str]) -> Measurement:
    import lora

    return lora.run(config, ADAPTERS, settings, flags)


def trials() -> Iterator[Trial]:
    for name, source, flags, how in MODELS:
        case = Case("-", ["--runtime", "cpu", "--batch", "16", *flags, "--compile", how], source)
        yield name, case, partial(run_exported, case)
    for kind, given in CONFIGS:
        config, settings = config_of(FAMILIES, kind), {"compile": WHOLE} | given
        name = " ".join([kind, *(f"{key}={value}" for key, value in given.items())])
        case = Case("-", huggingface.flags_of(settings, config), json.dumps(config))
        yield name, case, partial(huggingface.run, config, settings)
    if HAS_PEFT:
        config = config_of(FAMILIES, "llama")
        flags = [*adapted("llama", config, ADAPTERS).flags, "--compile", WHOLE]
        run = partial(run_with_peft, config, TRAIN | {"compile": WHOLE}, flags)
        yield "llama lora", Case("-", flags, json.dumps(config)), run


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--within", type=float, default=5, help="the error allowed, in percent")
    parser.add_argument("--record", type=Path, help="add the measured figures to this JSON list")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    offer_skipping_kernels(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    held = []
    for name, case, run in trials():
        if re.search(options.only, name):
            measured = run()
            held.append(huggingface.judge(name, case, measured, options.within, options.events))
            if options.record:
                record(options.record, name, case, measured.figures)
    print(f"{sum(held)} of {len(held)} hold")
    return 0 if held and all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
