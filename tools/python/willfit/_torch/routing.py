"""Experts that are run one at a time, each on the tokens that chose it.

How many those are depends on the data. Routing is taken to be balanced, which stops `fits`.
"""

from typing import Any

import torch

from .graph import Form, Statement, Value
from .recorder import Recorder

DOUBT = "its experts are run one at a time, and one may get more than its share of the tokens"
# A one-hot tensor's part keeps its density through these.
SELECTIONS = ("permute", "transpose", "squeeze", "")


def maker_of(value: Value) -> Statement | None:
    return maker_of(value.origin) if value.origin else value.maker


def classes_in(value: Value) -> int | None:
    """If the tensor is a part of a `one_hot`, the number of its classes."""
    maker = maker_of(value)
    if maker and maker.name.endswith("one_hot"):
        return int(maker.results.seen.shape[-1])
    if maker and maker.name.rpartition(".")[2] in SELECTIONS and maker.form is not Form.LAYER:
        return classes_in(maker.args[0]) if isinstance(maker.args[0], Value) else None
    return None


class Routing:
    def __init__(self, recorder: Recorder, mode: Any) -> None:
        self.recorder = recorder
        self.mode = mode
        # Of the latest `topk`: the number of experts, and of choices made among them.
        self.experts = 0
        self.choices: Any = 0

    def doubt(self) -> None:
        self.recorder.add(Statement(Form.FUNCTION, "doubt", [DOUBT]))

    def observe(self, name: str, args: Any, result: Any) -> None:
        if name == "topk":
            with self.mode:
                self.choices = result[1].numel()
            self.experts = args[0].shape[-1]
        elif name == "nonzero" and isinstance(result, torch.Tensor):
            # Each expert is taken to be chosen by some token.
            if tuple(args[0].shape) == (self.experts,) and not self.recorder.contents.of(result):
                self.recorder.contents.known[id(result)] = [torch.arange(self.experts)[:, None]]

    def chosen_by(self, mask: Any) -> Any:
        """What `torch.where(mask)` gives if the mask is one expert's; otherwise None."""
        if not (classes := classes_in(self.recorder.value_of(mask))):
            return None
        self.doubt()
        with self.mode:
            share = (mask.numel() + (classes - 1)) // classes
            return torch.empty(share, mask.dim(), dtype=torch.long).unbind(1)

    def loads(self, counts: Any) -> list[Any] | None:
        """What `counts.tolist()` gives if it has each expert's number of tokens."""
        if tuple(counts.shape) != (self.experts,) or counts.is_floating_point():
            return None
        self.doubt()
        return [(self.choices + index) // self.experts for index in range(self.experts)]
