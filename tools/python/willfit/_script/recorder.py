"""The record of a whole script: its statements, with their lines, and what is on the GPU."""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._errors import TraceError
from .._torch.bindings import bound_names
from .._torch.branches import Branches
from .._torch.execution import is_small
from .._torch.graph import Code, Context, Form, Kind, Role, Statement, Value, leaves, values_in
from .._torch.recorder import Recorder
from .._torch.sizes import Traced
from .._torch.text import literal
from .._torch.weightless import Twin, meta_like
from .guesses import GuessedInt, bare
from .layers import Layers, is_nameable
from .places import Holder, Places, holders, variable_holding

AUTOCAST_OFF = "autocast(enabled=False)"
MOST_STATEMENTS = 1_000_000
WITHOUT_GRADIENT = ("detach", "data", "torch.detach")
# What a step does besides its forward pass, which no graph takes in.
OUTSIDE_GRAPHS = {
    *((Form.METHOD, name) for name in ("backward", "step", "zero_grad")),
    *((Form.FUNCTION, name) for name in ("grad", "clip_grad_norm_", "clip_grad_value_")),
}


def bytes_of(value: Value) -> int:
    return int(math.prod(value.seen.shape) * value.seen.dtype.itemsize)


def is_differentiable(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


class ScriptRecorder(Recorder):
    def __init__(self, layers: Layers, places: Places) -> None:
        super().__init__(layers.tree, Twin(layers.tree.root.module), True, Branches(set()))
        self.layers = layers
        self.weights = layers.weights
        self.places = places
        self.uses_cuda = False
        self.is_fetching = False
        self.notes: dict[str, None] = {}
        # Lines for the scenario.
        self.settings: dict[str, None] = {}
        self.doubts: dict[str, None] = {}
        # How many statements have touched memory, and how many were calls of layers.
        self.effects = 0
        self.layer_calls = 0
        self.backwards = 0
        self.updates = 0
        self.has_optimizer = False
        self.compiles_optimizer = False
        # The values that require a gradient.
        self.learning: set[Value] = set()
        # For each `p.data` or `p.grad` that has not been computed with, its weight.
        self.aliases: dict[int, Any] = {}
        # For each tensor that came from the host, the storage that it came from.
        self.sources: dict[Value, weakref.ref[Any]] = {}
        self.holders: dict[Value, Holder] = {}
        self.trip_start = 0
        # Statements that were put off until the next one.
        self.flush: Callable[[], None] = lambda: None

    @property
    def is_at_step(self) -> bool:
        return self.statements is self.root.statements and not self.is_paused

    @staticmethod
    def is_in_main_thread() -> bool:
        return threading.current_thread() is threading.main_thread()

    def doubt(self, text: str) -> None:
        self.doubts[text] = None

    def add(self, statement: Statement) -> Statement:
        if not statement.is_pure:
            self.flush()
            self.effects += 1
            self.layer_calls += statement.form is Form.LAYER
        if self.effects > MOST_STATEMENTS:
            raise TraceError(f"it runs over {MOST_STATEMENTS:,} operators without becoming steady")
        if not statement.is_pure or statement.form is Form.GUARD:
            statement.place = self.places.here(self.frame is not self.root)
        if (statement.form, statement.name) in OUTSIDE_GRAPHS:
            self.compiling.note_break()
            self.compiles_optimizer |= statement.name == "step" and bool(self.compiling.stack()[0])
        return super().add(statement)

    def bind(self, statement: Statement, result: Any) -> None:
        super().bind(statement, result)
        keeps_graph = statement.name not in WITHOUT_GRADIENT and "_like" not in statement.name
        if statement.kwargs.get("requires_grad") or (
            statement.context.has_grad
            and keeps_graph
            and any(map(self.learns, statement.operands()))
        ):
            made = values_in(statement.results)
            self.learning.update(each for each in made if is_differentiable(each.seen.dtype))

    def learns(self, value: Value) -> bool:
        if value.kind is Kind.MEMBER and value.owner:
            return any(each.requires_grad for each in value.owner.module.parameters())
        return value in self.learning or bool(value.origin and self.learns(value.origin))

    def describe_leaf(self, item: Any) -> Any:
        if isinstance(item, GuessedInt):
            self.doubt_size()
        return super().describe_leaf(bare(item))

    def doubt_size(self) -> None:
        self.doubt(f"a size or an index at {self.places.here()} may depend on data")

    def is_counted(self, tensor: Any) -> bool:
        return id(tensor) in self.values

    def is_weight(self, tensor: Any) -> bool:
        key = id(tensor)
        return key in self.weights or key in self.aliases or isinstance(tensor, nn.Parameter)

    def forget(self, tensor: Any) -> None:
        """The tensor turned out to be a weight."""
        if self.is_counted(tensor):
            self.drop(id(tensor))

    def alias(self, weight: Any) -> Any:
        """A view of a weight or of its gradient, which is written only if it is computed with."""
        view = meta_like(weight)
        self.aliases[id(view)] = self.aliases.get(id(weight), weight)
        weakref.finalize(view, self.aliases.pop, id(view))
        return view

    def value_of(self, tensor: Any) -> Value:
        key = id(tensor)
        if key in self.aliases and key not in self.values:
            self.write_alias(tensor, self.aliases[key])
        elif key not in self.values and key not in self.weights:
            self.admit(tensor)
        value = super().value_of(tensor)
        if value.frame is self.root and not value.name and self.is_at_step and not self.open_loops:
            self.name_variables()
        return value

    def name_variables(self) -> None:
        """The variable that keeps a tensor may not be the one that it was first bound to."""
        for key, holder in holders(self.values).items():
            value = self.values.get(key)
            if value and (value not in self.holders or holder.depth < self.holders[value].depth):
                self.holders[value], value.name = holder, holder.name

    def can_see(self, number: Traced) -> bool:
        """A count that goes from trip to trip is a mere constant."""
        maker = number.value.maker
        return super().can_see(number) and not (maker and maker.time < self.trip_start)

    def context(self) -> Context:
        context = super().context()
        is_off = self.frame is self.root and set(self.autocasts) == {AUTOCAST_OFF}
        return Context(context.has_grad) if is_off else context

    def name_results(self, statement: Statement, values: list[Value]) -> None:
        super().name_results(statement, values)
        if len(values) == 1 and not isinstance(statement.results, (list, tuple)):
            values[0].name = None if bound_names()[1] else values[0].name

    def write_alias(self, view: Any, tensor: Any) -> None:
        weight = self.layers.weight_of(tensor)
        if is_nameable(weight):
            self.bind(self.add(Statement(Form.ATTRIBUTE, "data", [weight.value])), view)
        else:
            args = [Code(f"torch.empty(1, dtype={literal(view.dtype)})"), list(view.shape)]
            self.bind(self.add(Statement(Form.METHOD, "expand", args)), view)
        self.values[id(view)].name = None

    def admit(self, tensor: Any) -> None:
        if isinstance(tensor, nn.Parameter) or self.layers.owner_of(tensor):
            self.layers.weight_of(tensor)
            return
        if self.frame.node.role is Role.MODEL and self.frame is not self.root:
            for name, item in vars(self.frame.node.module).items():
                if any(each is tensor for each in leaves(item)):
                    self.twin.attributes[id(tensor)] = name
                    self.add_constant(tensor)
                    return
        self.upload(tensor, tensor).name = variable_holding(tensor)

    def upload(self, source: Any, result: Any) -> Value:
        """Data reaches the GPU. A script that never names one is taken to have sent it there."""
        kwargs = {} if result.dtype == torch.float32 else {"dtype": result.dtype}
        if source.requires_grad and is_differentiable(result.dtype):
            kwargs["requires_grad"] = True
        statement = Statement(Form.FUNCTION, "torch.empty", list(result.shape) or [[]], kwargs)
        self.bind(self.add(statement), result)
        value = self.values[id(result)]
        if not source.is_meta and source.layout == torch.strided:
            self.sources[value] = weakref.ref(source.untyped_storage())
            is_sample = result.is_floating_point() and self.frame is self.root
            if is_small(source) and not is_sample and not hasattr(source, "is_guessed"):
                self.contents.known[id(result)] = [source.detach().to(result.dtype, copy=True)]
        return value
