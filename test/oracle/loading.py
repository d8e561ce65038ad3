#!/usr/bin/env python3
"""Hold what a checkpoint loads as against `from_pretrained`, with bitsandbytes and peft on a CPU.

    loading.py [--only REGEX] [--record FILE]

Each shrunken model is saved, and loaded again. The exit status is 1 if a figure differs.
"""

import argparse
import json
import re
import sys
import tempfile
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bitsandbytes
import peft
import torch
import transformers
from huggingface import build, flags_of, inputs_of
from huggingface_cases import Config
from lora import PLAIN, config_of
from measure import measure
from oracle import Case

NF4: Config = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
INT8: Config = {"load_in_8bit": True}
F16: Config = {"dtype": "float16"}
BF16: Config = {"dtype": "bfloat16"}
SLACK = 1024


def quantized(keys: Config, **more: Any) -> Config:
    return {"quantization_config": {"quant_method": "bitsandbytes"} | keys | more}


def cases() -> Iterator[tuple[str, Config, Config | None]]:
    """A name, a config, and the settings of a step of LoRA. Without those, it is only loaded."""
    own_head = {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}
    for name, keys in {"f16": F16, "bf16": BF16}.items():
        for kind in ("t5", "gpt_oss", "deepseek_v3"):
            yield f"{kind} {name}", config_of(kind) | keys, None
        yield f"t5 with its own head {name}", config_of("t5") | keys | own_head, None
        for kind in ("t5", "qwen3_moe", "mixtral", "gpt_oss", "gpt2", "llama"):
            yield f"{kind} nf4 {name}", config_of(kind) | keys | quantized(NF4), None
            yield f"{kind} int8 {name}", config_of(kind) | keys | quantized(INT8), None
    lists = [["down_proj"], ["down_proj", "lm_head"], [], ["_proj"], [r"model\.layers\.[1-9]"]]
    for skipped in lists:
        keys = BF16 | quantized(NF4, llm_int8_skip_modules=skipped)
        yield f"llama skips {skipped}", config_of("llama") | keys, None
    keys = BF16 | quantized(NF4, llm_int8_skip_modules=["lm_head", "model.layers.1"])
    yield "llama skips a prefix", config_of("llama", num_hidden_layers=12) | keys, None
    for settings in ({}, {"checkpoint": "blocks"}):
        name = " ".join(["llama int8 lora", *settings])
        yield name, config_of("llama") | F16 | quantized(INT8), settings


def load(config: Config) -> Any:
    keys = dict(config)
    dtype, quantization = getattr(torch, keys.pop("dtype")), keys.pop("quantization_config", None)
    model = build(keys)
    options = {}
    if quantization:
        options["quantization_config"] = transformers.BitsAndBytesConfig.from_dict(quantization)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return type(model).from_pretrained(folder, dtype=dtype, device_map="cpu", **options)


def weight_bytes(model: Any) -> int:
    """With the scales, which bitsandbytes hangs on each weight."""
    tensors = list(model.parameters())
    tensors += [each.quant_state.absmax for each in tensors if hasattr(each, "quant_state")]
    tensors += [each.SCB for each in tensors if hasattr(each, "SCB")]
    return sum(each.numel() * each.element_size() for each in tensors)


def kept_by_forward(model: Any, settings: Config) -> int:
    """Through `MatMul8bitLt`, as on a GPU. In training on a CPU the library takes another way."""
    functions = bitsandbytes.autograd._functions
    functions.MatMul8bitFp = functions.MatMul8bitLt
    model.config.use_cache = False
    model = peft.prepare_model_for_kbit_training(
        model, "checkpoint" in settings, {"use_reentrant": False, "preserve_rng_state": False}
    )
    scales = weight_bytes(model) - sum(p.numel() * p.element_size() for p in model.parameters())
    adapted = peft.get_peft_model(model, peft.LoraConfig()).train()
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    scenario: Any = types.SimpleNamespace(
        make_model=lambda **_: adapted,
        example_inputs=lambda _: inputs_of(model, True),
        example_targets=lambda _: [],
        make_optimizers=lambda _: [torch.optim.SGD(trained)],
        compute_loss=lambda output, *_: output.loss,
    )
    figures = measure(scenario, PLAIN | {"mode": "train"}, "cpu").figures
    return int(figures["after_forward_bytes"] + scales)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--record", type=Path, help="write the measured figures, for hold.py")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    records, held = [], 0
    for name, config, settings in cases():
        if not re.search(options.only, name):
            continue
        flags = ["-D", "seq=16"]
        if settings is None:
            figures = {"parameter_bytes": weight_bytes(load(config))}
        else:
            flags = [*flags_of({"mode": "train"} | settings, config), "--lora", "LoRA()"]
            figures = {"after_forward_bytes": kept_by_forward(load(config), settings)}
        case = Case("-", flags, json.dumps(config))
        predicted = case.predict()
        wrong = {key: n for key, n in figures.items() if abs(predicted[key] - n) > SLACK}
        for key, n in wrong.items():
            print(f"{name}: {key} is {n}, but {predicted[key]} was predicted")
        held += not wrong
        records.append({"id": name, "source": case.source, "flags": flags, "measured": figures})
    if options.record:
        options.record.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    print(f"{held} of {len(records)} hold")
    return 0 if records and held == len(records) else 1


if __name__ == "__main__":
    sys.exit(main())
