"""Runs the cases for real, and adds those that measured.json lacks: `record.py [REGEX]`.

The step is the oracle's, with SGD so that activations decide the peak, and the default loss.
"""

import copy
import importlib
import json
import re
import sys
import types
import warnings

import torch
from cases import CASES, HERE, SIZES
from torch.nn import functional

sys.path.append(str(HERE.parents[2] / "oracle"))
from measure import measure, tensors_in

FIGURES = ("parameters", "trainable_parameters", "gradient_bytes", "peak_bytes")


def example(text):
    name, dtype, axes = re.fullmatch(r"(?:(\w+)=)?(\w+)\[(.*)\]", text).groups()
    names = [axis.split("=")[0].replace("-1", "batch") for axis in axes.split(",")]
    shape = [SIZES.get(each) or int(each) for each in names]
    return name, torch.ones(shape, dtype=torch.int64) if dtype == "i64" else torch.randn(shape)


def targets_for(output):
    outputs = list(tensors_in(output))
    if any(each.dim() == 0 for each in outputs):
        return []
    return [
        torch.zeros(len(each), dtype=torch.int64) if each.dim() == 2 else torch.zeros(each.shape)
        for each in outputs
    ]


def compute_loss(output, _, targets):
    outputs = list(tensors_in(output))
    if not targets:
        return next(each for each in outputs if each.dim() == 0)
    total = None
    for each, target in zip(outputs, targets, strict=True):
        loss = (functional.cross_entropy if each.dim() == 2 else functional.mse_loss)(each, target)
        total = loss if total is None else total + loss
    return total


def record(target, input_types):
    place, expression = target.split(":", 1)
    module = importlib.import_module(place.removesuffix(".py"))
    model = eval(
        expression, {name: getattr(module, name, None) for name in re.findall(r"\w+", expression)}
    )
    first = model.forward.__code__.co_varnames[1]
    inputs = {name or first: tensor for name, tensor in map(example, input_types)}
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        model(**inputs)

    def targets(_):
        with torch.no_grad():  # on a copy, since what a call stores must be seen to be allocated
            return targets_for(copy.deepcopy(model)(**inputs))

    figures = {}
    for mode in ("infer", "train"):
        exported = types.SimpleNamespace(
            make_model=lambda mode=mode: copy.deepcopy(model.train(mode == "train")),
            example_inputs=lambda _: inputs,
            example_targets=targets,
            make_optimizers=lambda model: [torch.optim.SGD(model.parameters(), lr=0)],
            compute_loss=compute_loss,
        )
        settings = {"mode": mode, "autocast": None, "accumulate": 1, "zero_grad": "after_step"}
        settings |= {"clip_grad_norm": False, "keep_output": "no"}
        found = measure(exported, settings, "cpu").figures
        figures[mode] = {name: found[name] for name in FIGURES}
    return figures


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    path = HERE / "measured.json"
    measured = json.loads(path.read_text()) if path.exists() else {}
    for target, input_types in CASES.items():
        if target not in measured and re.search("".join(sys.argv[1:]), target):
            try:
                measured[target] = record(target, input_types)
            except Exception as error:
                print(f"{target}: {error!r}", flush=True)
                continue
            rows = (
                f"{json.dumps(name)}: {json.dumps(measured[name])}"
                for name in CASES
                if name in measured
            )
            path.write_text("{\n" + ",\n".join(rows) + "\n}\n")
