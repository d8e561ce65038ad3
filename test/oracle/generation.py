#!/usr/bin/env python3
"""Hold `mode = generate` against transformers' own `generate`, on shrunken configs.

    generation.py [--only REGEX] [--record FILE] [--trace]

The exit status is 1 if a peak differs by more than --within percent.
"""

import argparse
import json
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface import build
from huggingface_cases import FAMILIES, Config
from measure import Event, Step, record_steps
from oracle import Case, describe
from torch.profiler import record_function

ENCODERS = {"bert", "roberta", "vit"}
# A batch, a prompt and the steps of decoding. The configs' windows are 16: the prompts end before,
# cross and start beyond it.
RUNS = [(32, 6, 2), (24, 13, 5), (3, 96, 2)]


class Generation(Step):
    """The prefill is the profile's forward phase, and decoding its backward phase."""

    def __init__(self, model: Any, batch: int, seq: int, steps: int, padded: bool = False) -> None:
        self.device = torch.device("cpu")
        self.model = model.eval()
        self.tokens = torch.randint(3, 100, (batch, seq))
        self.masks = {}
        if padded:
            self.masks["attention_mask"] = torch.ones_like(self.tokens)
            self.masks["attention_mask"][0, :2] = 0
        self.steps = steps
        self.calls = 0
        model.register_forward_pre_hook(self.before_call)

    def before_call(self, *_: Any) -> None:
        self.calls += 1
        if self.calls == 2:
            # An allocation of one byte marks where decoding starts.
            with record_function("backward"):
                torch.empty(1, dtype=torch.uint8)

    def run(self) -> None:
        self.calls = 0
        with record_function("step"):
            # The prefill gives the first token.
            self.model.generate(
                self.tokens,
                max_new_tokens=self.steps + 1,
                use_cache=True,
                eos_token_id=None,
                **self.masks,
            )

    def measure(self) -> tuple[dict[str, int], list[Event]]:
        inputs = [self.tokens, *self.masks.values()]
        live = self.bytes_of([*self.model.parameters(), *self.model.buffers(), *inputs])
        events = [event for event in record_steps(self)[1] if not event.is_scratch]
        peaks = {"prefill": 0, "decode": 0}
        phase = "prefill"
        for event in events:
            phase = event.phase = "decode" if event.phase == "backward" else phase
            live = event.live = live + event.size
            peaks[phase] = max(peaks[phase], live)
        figures = {f"{name}_peak_bytes": peak for name, peak in peaks.items()}
        return figures | {"peak_bytes": max(peaks.values())}, events


def cases() -> Iterator[tuple[str, Config, str, tuple[int, int, int]]]:
    for kind, (prefix, heads, small, variations) in FAMILIES.items():
        if kind in ENCODERS:
            continue
        config = {"model_type": kind, "architectures": [prefix + heads[0]]} | small
        for run in RUNS:
            yield f"{kind} variation 1", config | variations[0], "f32", run
        yield kind, config, "bf16", RUNS[2]
        if kind in ("llama", "gemma3_text"):
            yield f"{kind} large vocabulary", config | {"vocab_size": 8000}, "bf16", RUNS[0]


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--within", type=float, default=2, help="the error allowed, in percent")
    parser.add_argument("--record", type=Path, help="write the measured figures, for hold.py")
    parser.add_argument("--trace", action="store_true", help="print every event of both sides")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    records, held = [], 0
    for stem, config, dtype, (batch, seq, steps) in cases():
        name = f"{stem} {dtype} batch={batch} seq={seq} new_tokens={steps}"
        if not re.search(options.only, name):
            continue
        flags = f"--mode generate --runtime cpu --dtype {dtype} --batch {batch} -D seq={seq}"
        case = Case("-", [*flags.split(), "--new-tokens", str(steps)], json.dumps(config))
        model = build(config, torch.bfloat16 if dtype == "bf16" else torch.float32)
        figures, events = Generation(model, batch, seq, steps).measure()
        predicted = case.predict()
        errors = {key: 100 * (predicted[key] - n) / max(n, 1) for key, n in figures.items()}
        print(f"{name}:", *(f"{key} {error:+.2f}%" for key, error in errors.items()), flush=True)
        if options.trace:
            print("predicted", *map(describe, case.predicted_events()), sep="\n  ")
            print("measured", *map(describe, events), sep="\n  ")
        held += all(abs(error) <= options.within for error in errors.values())
        record = {"id": name, "source": case.source, "flags": case.flags, "measured": figures}
        records.append(record | {"within": options.within})
    if options.record:
        options.record.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    print(f"{held} of {len(records)} hold")
    return 0 if records and held == len(records) else 1


if __name__ == "__main__":
    sys.exit(main())
