#!/usr/bin/env python3
"""Hold the Hugging Face importer against transformers itself, on shrunken configs.

    huggingface.py [--only REGEX] [--record FILE] [--events] [--compile [--skip-kernels]]

The exit status is 1 if a count differs, or a peak by more than --within percent.
"""

import argparse
import copy
import json
import re
import sys
import tempfile
import types
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_cases import Config, cases
from measure import Measurement, measure
from oracle import NOT_JUDGED, Case, RefusedError, misses, offer_skipping_kernels, print_difference

BATCH, SEQ = 3, 48


def build(config: Config, dtype: torch.dtype = torch.float32, call: Config | None = None) -> Any:
    """As `from_pretrained` would, but with random weights."""
    keys, call = copy.deepcopy(config), call or {}
    kind, name = keys.pop("model_type"), keys["architectures"][0]
    if kind == "mistral" and "layer_types" in keys:
        kind, name = "ministral", name.replace("Mistral", "Ministral")
        keys.setdefault("head_dim", keys["hidden_size"] // keys["num_attention_heads"])
    parsed = transformers.AutoConfig.for_model(kind, **keys)
    parsed.use_cache = parsed.get_text_config().use_cache = "use_cache" in call
    model_class = getattr(transformers, name)
    if model_class.config_class is type(parsed.get_text_config()):
        parsed = parsed.get_text_config()
    model = model_class._from_config(parsed, dtype=dtype, attn_implementation=call.get("attention"))
    has_own_head = kind == "t5" and config.get("tie_word_embeddings") is False
    return with_own_head(model) if has_own_head and hasattr(model, "lm_head") else model


def with_own_head(model: Any) -> Any:
    """T5's class always ties its head. Only loading a checkpoint that has its own unties it."""
    transformers.logging.disable_progress_bar()
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = type(model).from_pretrained(
            folder, dtype=model.dtype, attn_implementation=model.config._attn_implementation
        )
    for weight in loaded.parameters():
        weight.data = weight.data.clone()  # out of the mapped file
    return loaded


def inputs_of(model: Any, is_training: bool) -> dict[str, torch.Tensor]:
    name, config = type(model).__name__, model.config
    tokens = torch.randint(3, 100, (BATCH, SEQ))
    tokens[:, -1] = 2  # T5 classifies from the end-of-sequence token
    inputs = {"input_ids": tokens}
    if name.startswith("ViT"):
        size = model.base_model.embeddings.image_size
        inputs = {"pixel_values": torch.rand(BATCH, config.num_channels, *size, dtype=model.dtype)}
    if name == "T5Model" or (name == "T5ForConditionalGeneration" and not is_training):
        inputs["decoder_input_ids"] = tokens
    if not is_training:
        return inputs
    classes = torch.zeros(BATCH, dtype=torch.long)
    if name.endswith("QuestionAnswering"):
        return inputs | {"start_positions": classes, "end_positions": classes}
    if name.endswith("PreTraining"):
        order = "sentence_order_label" if name.startswith("Albert") else "next_sentence_label"
        return inputs | {"labels": tokens, order: classes}
    if name.endswith("TokenClassification"):
        return inputs | {"labels": tokens.remainder_(config.num_labels)}
    if not name.endswith("Classification"):
        return inputs | {"labels": tokens}
    is_single = config.num_labels > 1 and config.problem_type is None
    return inputs | {"labels": classes if is_single else torch.zeros(BATCH, config.num_labels)}


def call_inputs(settings: Config, batch: int = BATCH, seq: int = SEQ) -> dict[str, torch.Tensor]:
    """What `padding` and `packing` add to a call."""
    inputs = {}
    if "padding" in settings:
        inputs["attention_mask"] = torch.ones(batch, seq, dtype=torch.long)
        inputs["attention_mask"][0, -8:] = 0
    if "packing" in settings:
        inputs["position_ids"] = (torch.arange(seq) % 20).repeat(batch, 1)
    return inputs


def compiled(model: Any, settings: Config) -> Any:
    """As the `compile` setting says, if there is one. Its `layers` can only be the blocks."""
    if "layers=" not in settings.get("compile", ""):
        return torch.compile(model) if "compile" in settings else model
    for layer in model.modules():
        if isinstance(layer, transformers.GradientCheckpointingLayer):
            layer.compile()
    return model


def run(config: Config, settings: Config | None) -> Measurement:
    if settings is None:
        with torch.device("meta"):
            return Measurement({"parameters": build(config).num_parameters()})
    is_training = settings["mode"] == "train"
    dtype = torch.bfloat16 if "dtype" in settings else torch.float32
    model = build(config, dtype, settings)
    model.train(is_training)
    if "checkpoint" in settings:
        model.gradient_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
    scenario: Any = types.SimpleNamespace(
        make_model=lambda **_: compiled(model, settings),
        example_inputs=lambda _: inputs_of(model, is_training) | call_inputs(settings),
        example_targets=lambda _: [],
        make_optimizers=lambda _: [torch.optim.SGD(model.parameters())],
        compute_loss=lambda output, *_: output.loss,
    )
    plain = {"autocast": None, "accumulate": 1, "clip_grad_norm": None, "keep_output": "no"}
    return measure(scenario, plain | {"zero_grad": "after_step"} | settings, "cpu")


def as_flags(settings: Config) -> list[str]:
    pairs = [("--" + key.replace("_", "-"), value) for key, value in settings.items()]
    return [word for pair in pairs for word in pair]


def flags_of(settings: Config | None, config: Config) -> list[str]:
    if settings is None:
        return []
    flags = ["--runtime", "cpu", "--batch", str(BATCH)]
    flags += [] if config["model_type"] == "vit" else ["-D", f"seq={SEQ}"]
    flags += ["--optimizer", "SGD()"] if settings["mode"] == "train" else []
    return flags + as_flags(settings)


def judge(name: str, case: Case, measured: Measurement, percent: float, events: bool) -> bool:
    try:
        predicted = case.predict()
    except RefusedError as error:
        print(f"{name}: {error}")
        return False
    # Whether the loss is among the outputs is no matter of memory.
    found = misses(predicted | {"outputs": []}, Measurement(measured.figures), percent)
    if found or (events and measured.events):
        print(f"{name}:", *found, sep="\n  ")
        print_difference(case, measured)
    return not found


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--within", type=float, default=0, help="the error allowed, in percent")
    parser.add_argument("--record", type=Path, help="write the measured figures, for hold.py")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    parser.add_argument("--compile", action="store_true", help="run each under torch.compile")
    offer_skipping_kernels(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    records, held = [], 0
    for stem, config, plain in cases():
        settings = plain | {"compile": "Compile()"} if plain and options.compile else plain
        name = " ".join([stem, *(f"{key}={value}" for key, value in (settings or {}).items())])
        if not re.search(options.only, name):
            continue
        case = Case("-", flags_of(settings, config), json.dumps(config))
        measured = run(config, settings)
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
