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

import torch
import transformers
from huggingface import build
from huggingface_cases import FAMILIES, Config
from measure import Generation
from oracle import Case, describe

ENCODERS = {"bert", "roberta", "vit"}
# A batch, a prompt and the steps of decoding. The configs' windows are 16: the prompts end before,
# cross and start beyond it.
RUNS = [(32, 6, 2), (24, 13, 5), (3, 96, 2)]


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
        measured = Generation(model, batch, seq, steps).measure()
        figures, events = measured.figures, measured.events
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
