#!/usr/bin/env python3
"""Record each optimizer's peak over its first steps, in test/Autograd/Inputs/optimizers.json."""

import gc
import json
from pathlib import Path

import measure
import torch
from transformers.optimization import Adafactor

RECORDS = Path(__file__).parents[1] / "Autograd/Inputs/optimizers.json"
SOURCE = """model M {
  input x: f32[-1, 256]
  output (x |> Linear(256, 512) |> Linear(512, 128)).sum()
}
"""
TORCH = ("NAdam", "RAdam", "Adamax", "Adadelta", "ASGD", "Rprop")
CASES = [
    *((name, {"foreach": foreach}, "f32") for name in TORCH for foreach in (False, True)),
    *((name, {"foreach": True, "weight_decay": 0.1}, "bf16") for name in TORCH[:-1]),
    *(("HfAdafactor", given, dtype) for given in ({}, {"beta1": 0.9}) for dtype in ("f32", "bf16")),
]


def train(name, arguments, dtype):
    model = torch.nn.Sequential(
        torch.nn.Linear(256, 512, dtype=dtype), torch.nn.Linear(512, 128, dtype=dtype)
    )
    if name == "HfAdafactor":
        optimizer = Adafactor(
            model.parameters(), 0.001, scale_parameter=False, relative_step=False, **arguments
        )
    else:
        optimizer = getattr(torch.optim, name)(model.parameters(), **arguments)
    inputs = torch.ones(1, 256, dtype=dtype)
    # RAdam begins to rectify at its sixth step.
    for _ in range(7 if name == "RAdam" else 2):
        model(inputs).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def record_of(name, arguments, dtype):
    gc.collect()
    real = torch.float32 if dtype == "f32" else torch.bfloat16
    steps = measure.record([lambda: train(name, arguments, real)], torch.device("cpu"))
    live = peak = 0
    for event in (event for step in steps for event in step if not event.is_scratch):
        live += event.size
        peak = max(peak, live)
    call = f"{name}({', '.join(f'{key}={value}' for key, value in arguments.items())})"
    flags = ["--runtime", "cpu", "--batch", "1", "--dtype", dtype, "--optimizer", call]
    record = {"id": f"{call} {dtype}", "source": SOURCE, "flags": flags}
    return record | {"measured": {"peak_bytes": peak}}


if __name__ == "__main__":
    records = (json.dumps(record_of(*case)) for case in CASES)
    RECORDS.write_text("[\n" + ",\n".join(records) + "\n]\n")
