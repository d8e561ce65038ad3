"""The state of one trace: which value each tensor is, and when Python drops it."""

import sys
import weakref
from collections import Counter
from typing import Any

import torch

from .._errors import TraceError
from .bindings import bound_names
from .branches import Branches
from .compiling import Compiling
from .execution import Contents, is_small, layout_of
from .graph import (
    Code,
    Context,
    Form,
    Frame,
    Kind,
    Node,
    Role,
    Statement,
    Value,
    Weight,
    map_leaves,
    values_in,
)
from .sizes import Traced, plain, traced
from .tree import Tree
from .weightless import Twin

CACHED = "cached"


class MustOpen(Exception):
    """The module uses a built-in layer in a way that the language cannot, so trace into it."""

    def __init__(self, node: Node) -> None:
        self.path = next(each for each in node.lineage() if each.role is not Role.PART).path


class Recorder:
    def __init__(self, tree: Tree, twin: Twin, is_training: bool, branches: Branches) -> None:
        self.branches = branches
        self.twin = twin
        self.contents = Contents()
        self.root = self.frame = Frame(tree.root, None, is_training, Context())
        # Where statements go: the frame's list, or that of a `Sequential` in it.
        self.statements = self.frame.statements
        self.clock = 0
        self.compiling = Compiling(lambda: self.clock)
        self.most_statements = sys.maxsize
        self.autocasts: list[str] = []
        self.is_paused = False
        self.values: dict[int, Value] = {}
        self.watchers: dict[int, Any] = {}
        self.weights = {id(twin.copies[key]): weight for key, weight in tree.weights.items()}
        self.weights |= tree.weights  # a closure may still refer to the original
        # Tensors that came from outside the trace, and so are there all along.
        self.constants: list[Weight] = []
        self.constant_names: Counter[tuple[Node, str]] = Counter()
        # The loops that were cut short, and how many trips each tensor of a first trip stands for.
        self.loops: list[tuple[str, int]] = []
        self.open_loops = 0
        self.unrolled = tree.unrolled
        self.repeats: dict[Value, int] = {}

    def context(self) -> Context:
        return Context(torch.is_grad_enabled(), self.autocasts[-1] if self.autocasts else None)

    def add(self, statement: Statement) -> Statement:
        self.clock += 1
        if self.clock > self.most_statements:
            raise TraceError(f"one call of it takes more than {self.most_statements:,} operators")
        statement.time, statement.context = self.clock, self.context()
        if not statement.is_pure:
            statement.position = self.compiling.position()
        self.statements.append(statement)
        return statement

    def watch(self, tensor: Any, name: str | None = None) -> Value:
        """Makes the tensor a new value of the running frame."""
        key = id(tensor)
        if key not in self.watchers:
            self.watchers[key] = weakref.ref(tensor, lambda _: self.drop(key))
        self.values[key] = Value(Kind.TENSOR, self.frame, name, seen=layout_of(tensor))
        return self.values[key]

    def drop(self, key: int) -> None:
        self.values.pop(key).death = self.clock
        self.contents.known.pop(key, None)
        del self.watchers[key]

    def bind(self, statement: Statement, result: Any) -> None:
        statement.results = map_leaves(
            lambda each: self.watch(each) if isinstance(each, torch.Tensor) else None, result
        )
        self.name_results(statement, values_in(statement.results))

    def name_results(self, statement: Statement, values: list[Value]) -> None:
        names, is_unpacked = bound_names()
        for index, value in enumerate(values):
            value.maker = statement
            if index < len(names) and (is_unpacked or len(values) == 1):
                value.name = names[index]

    def note(self, form: Form, name: str, args: list[Any], seen: Any = None) -> Value:
        """Records a statement that touches no memory. A tuple is one value for each item."""
        statement = self.add(Statement(form, name, self.describe(args), is_pure=True))
        statement.results = map_leaves(lambda each: Value(Kind.PLAIN, self.frame, seen=each), seen)
        values = values_in(statement.results)
        self.name_results(statement, values)
        return values[0]

    def symbol(self, name: str, size: int) -> Any:
        """A size that the language knows by name."""
        return traced(self.note(Form.OPERATOR, "", [Code(name)], size), self)

    def can_see(self, number: Traced) -> bool:
        """A number from a call that has returned, as a cache may hand out, is a mere constant."""
        frame = number.value.frame
        return number.recorder is self and not (self.is_paused or not frame or frame.is_finished)

    def describe(self, item: Any) -> Any:
        return map_leaves(self.describe_leaf, item)

    def describe_leaf(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return self.value_of(item)
        if isinstance(item, Traced):
            return item.value if self.can_see(item) else plain(item)
        if isinstance(item, complex):  # the language has no such literal
            return Code("torch.ones([],dtype=c64)")
        return item.tolist() if type(item).__module__ == "numpy" else item

    def value_of(self, tensor: Any) -> Value:
        if value := self.values.get(id(tensor)):
            return value
        if id(tensor) not in self.weights:
            if tensor.is_meta and id(tensor) not in self.twin.attributes:
                return self.placeholder("compiled code", [], tensor)
            self.add_constant(tensor)
        weight = self.weights[id(tensor)]
        owner, real = weight.value.owner, weight.tensor
        assert owner
        if owner.role is Role.PART and owner.key != "out_proj":
            raise MustOpen(owner)
        is_readable = not weight.is_parameter and not real.is_meta and real.layout == torch.strided
        if is_readable and is_small(real) and not self.contents.of(tensor):
            self.contents.known[id(tensor)] = [real.detach().to("cpu", tensor.dtype, copy=True)]
        return weight.value

    def add_constant(self, tensor: Any) -> None:
        node = self.frame.node
        name = self.twin.attributes.get(id(tensor), "constant")
        mode = self.frame.is_training if name == CACHED else None
        self.constant_names[node, name] += 1
        if (count := self.constant_names[node, name]) > 1:
            name = f"{name}_{count}"
        value = Value(Kind.MEMBER, None, name, owner=node)
        self.weights[id(tensor)] = Weight(value, tensor, False, mode)
        self.constants.append(self.weights[id(tensor)])

    def placeholder(self, name: str, inputs: list[Value], result: Any) -> Value:
        """With no result, it stands for an operator that works in place."""
        described: dict[str, Any] = {"shape": [0] if result is None else list(result.shape)}
        if result is not None:
            described["dtype"] = result.dtype
        statement = self.add(Statement(Form.FUNCTION, "placeholder", [name, *inputs], described))
        if result is None:
            return inputs[0]
        self.bind(statement, result)
        return self.values[id(result)]
