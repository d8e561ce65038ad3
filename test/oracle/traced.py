#!/usr/bin/env python3
"""Hold traced configs against transformers itself, for each causal type that has no zoo file.

    traced.py [--only REGEX] [--measure] [--keep FOLDER] [--events]

Each type is shrunken, and judged by training steps and by `generate`. The real figures are kept
in traced.json; --measure takes them again, for the types that match. The exit status is 1
if fewer than nine in ten hold.
"""

import argparse
import json
import re
import sys
import tempfile
import types
import warnings
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface import as_flags, build, call_inputs
from measure import Generation, Measurement, measure
from oracle import Case, RefusedError, describe
from traced_cases import CLASSES, Config, config_for

ROOT = Path(__file__).resolve().parents[2]
RECORDS = Path(__file__).with_suffix(".json")
WITHIN_PERCENT = 2
STEPS = 2
# A larger model is not shrunken.
MOST_PARAMETERS = 5_000_000


@dataclass(frozen=True)
class Run:
    mode: str
    dtype: str
    batch: int
    seq: int
    call: Config = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join([self.mode, self.dtype, *self.call])

    def flags(self) -> list[str]:
        last = {"train": "--optimizer SGD()", "generate": f"--new-tokens {STEPS}"}.get(
            self.mode, ""
        )
        sizes = f"--batch {self.batch} -D seq={self.seq}"
        flags = f"--runtime cpu --mode {self.mode} --dtype {self.dtype} {sizes} {last}"
        return [*flags.split(), *as_flags(self.call)]

    def measure(self, config: Config) -> Measurement:
        torch.manual_seed(0)
        model = build(config, torch.bfloat16 if self.dtype == "bf16" else torch.float32, self.call)
        # As `from_pretrained` does.
        for path, weight in (*model.named_parameters(), *model.named_buffers()):
            kept = model._keep_in_fp32_modules_strict or ()
            if weight.is_floating_point() and any(fnmatch(path, f"*{each}*") for each in kept):
                weight.data = weight.data.float()
        if self.mode == "generate":
            model.config.use_cache = model.config.get_text_config().use_cache = True
            return Generation(model, self.batch, self.seq, STEPS).measure()
        tokens = torch.randint(3, 100, (self.batch, self.seq))
        is_training = self.mode == "train"
        inputs = {"input_ids": tokens} | call_inputs(self.call, self.batch, self.seq)
        scenario: Any = types.SimpleNamespace(
            make_model=lambda: model.train(is_training),
            example_inputs=lambda _: inputs | ({"labels": tokens} if is_training else {}),
            example_targets=lambda _: [],
            make_optimizers=lambda _: [torch.optim.SGD(model.parameters())],
            compute_loss=lambda output, *_: output.loss,
        )
        settings = {"mode": self.mode, "autocast": None, "accumulate": 1, "clip_grad_norm": None}
        return measure(scenario, settings | {"keep_output": "no", "zero_grad": "after_step"}, "cpu")


# The configs' windows and chunks are of 32 tokens. No trace is made at these sizes, or in bf16.
RUNS = [
    Run("train", "f32", 3, 80),
    Run("generate", "f32", 3, 80),
    Run("train", "bf16", 1, 64),
    Run("generate", "bf16", 5, 24),
]
# These types are also called in other ways than they were traced.
CALLED = {"apertus", "bamba", "exaone4", "helium", "jamba", "seed_oss", "stablelm", "vaultgemma"}
CALLS = [
    Run("train", "f32", 3, 80, {"padding": "on"}),
    Run("train", "bf16", 3, 80, {"packing": "on"}),
    Run("train", "f32", 3, 80, {"attention": "eager"}),
    Run("infer", "f32", 3, 80, {"use_cache": "on", "padding": "on"}),
]


def record_of(kind: str) -> dict[str, Any]:
    """A type runs if it does so in f32."""
    record: dict[str, Any] = {"type": kind}
    try:
        record["config"] = config = config_for(kind)
        with torch.device("meta"):
            record["parameters"] = build(config).num_parameters()
        if record["parameters"] > MOST_PARAMETERS:
            raise ValueError(f"it still has {record['parameters']:,} parameters")
        for run in RUNS + CALLS * (kind in CALLED):
            record[str(run)] = run.measure(config).figures["peak_bytes"]
    except Exception as error:
        record["failure"] = " ".join(f"{type(error).__name__}: {error}".split())[:120]
    return record


def zoo_types() -> set[str]:
    text = "".join(each.read_text() for each in (ROOT / "tools/zoo").glob("*.wf"))
    return set(re.findall(r'model_type="([\w.-]+)"', text))


def trace(config: Config, folder: Path) -> str:
    """In this process, since loading the libraries takes longer than a trace."""
    from willfit._hf.text_model import config_source

    path = folder / f"{config['model_type']}.wf"
    if not path.exists():
        path.write_text(config_source(config))
    return path.read_text()


def judge(record: dict[str, Any], folder: Path, shows_events: bool) -> bool:
    from willfit._errors import TraceError

    findings, holds = [], True
    try:
        source = trace(record["config"], folder)
    except TraceError as error:
        print(f"{record['type']}: MISS: {error}", flush=True)
        return False
    for run in (each for each in RUNS + CALLS if str(each) in record):
        case = Case("-", run.flags(), source)
        try:
            predicted = case.predict()
        except RefusedError as error:
            findings.append(f"{run}: {str(error).splitlines()[0][:200]}")
            holds = False
            continue
        percent = 100 * (predicted["peak_bytes"] / record[str(run)] - 1)
        findings.append(f"{run} {percent:+.2f}%")
        if predicted["parameters"] != record["parameters"]:
            findings.append(f"{predicted['parameters']} parameters, not {record['parameters']}")
        holds &= abs(percent) <= WITHIN_PERCENT and predicted["parameters"] == record["parameters"]
        if shows_events:
            print("predicted", *map(describe, case.predicted_events()), sep="\n  ")
            print("measured", *map(describe, run.measure(record["config"]).events), sep="\n  ")
    if left_out := set(re.findall(r'(?:placeholder|doubt)\(\s*"(.*?)"', source)):
        findings.append(f"never `fits`: {'; '.join(sorted(left_out))}")
    verdict = "holds" if holds else "MISS"
    print(f"{record['type']}: {verdict}: {', '.join(findings)}", flush=True)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default=".*", help="a regex for whole types")
    parser.add_argument("--measure", action="store_true", help="run the types again, for real")
    parser.add_argument("--keep", type=Path, help="a folder of traces, which are made if absent")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    sys.path.insert(0, str(ROOT / "tools/python"))
    others = sorted(CLASSES.keys() - zoo_types())
    kinds = [each for each in others if re.fullmatch(options.only, each)]
    records = {each["type"]: each for each in json.loads(RECORDS.read_text())}
    if options.measure:
        for kind in kinds:
            records[kind] = record_of(kind)
            print(f"{kind}: {records[kind].get('failure', 'runs')}", flush=True)
            lines = [json.dumps(records[each]) for each in others if each in records]
            RECORDS.write_text("[\n" + ",\n".join(lines) + "\n]\n")
        return 0
    running = [
        records[each] for each in kinds if each in records and "generate f32" in records[each]
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        held = sum(judge(each, folder, options.events) for each in running)
    print(f"{held} of {len(running)} hold; {len(kinds) - len(running)} more do not run shrunken")
    return 0 if running and held >= 0.9 * len(running) else 1


if __name__ == "__main__":
    sys.exit(main())
