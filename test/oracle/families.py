#!/usr/bin/env python3
"""Hold a group of Hugging Face families against transformers: steps, generation and LoRA.

    families.py GROUP [--only REGEX] [--record] [--reuse] [--events] [--trace]

A group is a file of `family_cases/`. It has `FAMILIES`, laid out as in huggingface_cases.py, and
may have `WITHIN`, the percentage by which a step's peak may differ, and `more_cases()`, which
yields further `Trial`s. LoRA is measured only where peft is installed. The exit status is 1 if a
case does not hold.
"""

import argparse
import importlib
import importlib.util
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface
import torch
import transformers
from generation import RUNS
from huggingface_cases import TRAIN, Config, Families, cases
from measure import Generation, Measurement
from oracle import NOT_JUDGED, Case, describe

RECORDS = Path(__file__).parents[1] / "Import/HuggingFace/Inputs/families"
HAS_PEFT = importlib.util.find_spec("peft") is not None
GENERATES = ("ForCausalLM", "ForConditionalGeneration")


@dataclass
class Trial:
    """A config with willfit's flags, and the real run that they describe."""

    name: str
    config: Config
    flags: list[str]
    run: Callable[[], Measurement]
    within: float = 0


def config_of(families: Families, kind: str, head: str = "") -> Config:
    prefix, heads, small, _ = families[kind]
    return {"model_type": kind, "architectures": [prefix + (head or heads[0])]} | small


def step(stem: str, config: Config, settings: Config | None, within: float = 0) -> Trial:
    name = " ".join([stem, *(f"{key}={value}" for key, value in (settings or {}).items())])
    flags = huggingface.flags_of(settings, config)
    return Trial(name, config, flags, partial(huggingface.run, config, settings), within)


def generation(
    stem: str, config: Config, dtype: str, sizes: tuple[int, int, int], call: Config | None = None
) -> Trial:
    batch, seq, steps = sizes
    call = call or {}

    def run() -> Measurement:
        precision = torch.bfloat16 if dtype == "bf16" else torch.float32
        model = huggingface.build(config, precision, call)
        return Generation(model, batch, seq, steps, "padding" in call).measure()

    name = f"{stem} generate {dtype} batch={batch} seq={seq} new_tokens={steps}"
    name += "".join(f" {key}={value}" for key, value in call.items())
    flags = f"--mode generate --runtime cpu --dtype {dtype} --batch {batch} -D seq={seq}"
    more = ["--new-tokens", str(steps), *huggingface.as_flags(call)]
    return Trial(name, config, [*flags.split(), *more], run, 2)


def adapted(stem: str, config: Config, arguments: Config, within: float = 0) -> Trial:
    written = "LoRA(" + ", ".join(f"{key}={value!r}" for key, value in arguments.items()) + ")"
    flags = huggingface.flags_of(TRAIN, config)

    def run() -> Measurement:
        from lora import run as run_with_peft

        return run_with_peft(config, arguments, TRAIN, flags)

    return Trial(f"{stem} {written}", config, [*flags, "--lora", written], run, within)


def usual_trials(families: Families, within: float) -> Iterator[Trial]:
    for kind, family in families.items():
        prefix, heads, _, variations = family
        can_checkpoint = getattr(transformers, prefix + heads[0]).supports_gradient_checkpointing
        for stem, config, settings in cases({kind: family}):
            if can_checkpoint or "checkpoint" not in (settings or {}):
                yield step(stem, config, settings, within)
        config = config_of(families, kind)
        yield adapted(kind, config, {"target_modules": "all-linear"}, within)
        if heads[0] in GENERATES:
            yield generation(kind, config, "bf16", RUNS[2])
            for sizes in RUNS if variations else []:
                yield generation(f"{kind} variation 1", config | variations[0], "f32", sizes)


def holds(trial: Trial, measured: Measurement, options: argparse.Namespace) -> bool:
    case = Case("-", trial.flags, json.dumps(trial.config))
    if options.trace:
        print("predicted", *map(describe, case.predicted_events()), sep="\n  ")
        print("measured", *map(describe, measured.events), sep="\n  ")
    return huggingface.judge(trial.name, case, measured, trial.within, options.events)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("group")
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--record", action="store_true", help="update the group's measured figures")
    parser.add_argument("--reuse", action="store_true", help="measure only what is not recorded")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    parser.add_argument("--trace", action="store_true", help="print every event of both sides")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    group = importlib.import_module(f"family_cases.{options.group}")
    trials = list(usual_trials(group.FAMILIES, getattr(group, "WITHIN", 0)))
    trials += getattr(group, "more_cases", list)()
    path = RECORDS / f"{options.group}.json"
    old = {each["id"]: each for each in json.loads(path.read_text())} if path.exists() else {}
    records, outcomes = [], []
    for trial in trials:
        record: dict[str, Any] = {"id": trial.name, "source": json.dumps(trial.config)}
        record |= {"flags": trial.flags} | ({"within": trial.within} if trial.within else {})
        before = old.get(trial.name, {})
        if all(before.get(key) == record[key] for key in ("source", "flags")):
            record["measured"] = before["measured"]
        is_wanted = re.search(options.only, trial.name) and (HAS_PEFT or "LoRA(" not in trial.name)
        if is_wanted and not (options.reuse and "measured" in record):
            measured = trial.run()
            record["measured"] = {k: n for k, n in measured.figures.items() if k not in NOT_JUDGED}
            outcomes.append(holds(trial, measured, options))
        if "measured" in record:
            records.append(record)
    if options.record:
        path.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    print(f"{sum(outcomes)} of {len(outcomes)} hold")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
