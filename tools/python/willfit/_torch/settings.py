"""A live optimizer or loss, as the text of a setting."""

from typing import Any

import torch

from .._errors import WillfitError
from .layers import NotBuiltIn, constructor
from .text import literal, spell
from .vocabulary import vocabulary


def constructor_of(item: Any) -> str:
    name = type(item).__name__
    if isinstance(item, torch.optim.Optimizer) and name in vocabulary().layers:
        # An option that any group has on may cost state.
        given = {
            key: literal(
                next(
                    (each[key] for each in item.param_groups if each.get(key)),
                    item.defaults.get(key),
                )
            )
            for key in vocabulary().layers[name].defaults
        }
        arguments = [f"{key}={text}" for key, text in given.items() if text not in (None, "None")]
        return f"{name}({', '.join(arguments)})"
    try:
        return spell(constructor(item, {}))
    except NotBuiltIn:
        raise WillfitError(f"this `{name}` cannot be written as a setting") from None
