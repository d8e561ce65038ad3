"""Loading what `willfit export` wrote, and giving a large model its weights."""

import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

EXPORT_NUMBERS = itertools.count()
# Above this, a model is not made on the host in f32 first.
LARGE_MODEL_BYTES = 1 << 30


def load_exported(text: str) -> Any:
    # Dynamo imports the module whose globals a function reads, and remembers it by name.
    name = f"exported_{next(EXPORT_NUMBERS)}"
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(text, "exported.py", "exec"), module.__dict__)
    return module


def materialize(model: Any, device: str) -> Any:
    """Gives a model on the meta device small random weights, in the order of `model.to(device)`."""
    places = [
        (table, name, tensor)
        for module in model.modules()
        for table in (module._parameters, module._buffers)
        for name, tensor in table.items()
        if tensor is not None
    ]
    made: dict[int, torch.Tensor] = {}

    def make(old: torch.Tensor) -> torch.Tensor:
        if id(old) not in made:
            made[id(old)] = torch.zeros_like(old, device=device) if old.is_meta else old.to(device)
        return made[id(old)]

    model._apply(make)
    # `_apply` has made a parameter of its own for each use of a tied one.
    first: dict[int, torch.Tensor] = {}
    for table, name, old in places:
        table[name] = first.setdefault(id(old), table[name])
    for weight in model.parameters():
        if weight.is_floating_point() and weight.element_size() > 1:
            weight.data.uniform_(-0.02, 0.02)
    for name, buffer in model.named_buffers():
        if name.endswith("running_var"):
            buffer.fill_(1)
    return model


def sparing(make: Callable[..., Any], parameter_bytes: int, device: str) -> Callable[..., Any]:
    """`make`, but a large model takes no more room to make than to hold."""

    def make_in_place(**options: Any) -> Any:
        with torch.device("meta"):
            model = make(**options)
        return materialize(model, device)

    return make_in_place if parameter_bytes > LARGE_MODEL_BYTES else make
