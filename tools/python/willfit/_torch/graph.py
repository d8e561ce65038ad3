"""What a trace records: layers, and the values and statements of their calls.

Nothing here holds a traced tensor, whose life is being watched.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum, auto
from typing import Any

from .text import Line


class Kind(Enum):
    TENSOR = auto()
    # A size, a dtype, or anything else that holds no memory.
    PLAIN = auto()
    # A weight or a layer, which `owner` declares.
    MEMBER = auto()


@dataclass(eq=False)
class Value:
    kind: Kind
    frame: "Frame | None" = None
    # The variable that Python bound it to. For a weight, its name; for a layer, nothing.
    name: str | None = None
    maker: "Statement | None" = None
    owner: "Node | None" = None
    # What a plain value was in this trace, or the layout of a tensor.
    seen: Any = None
    # The time of the last statement that had begun when Python dropped the tensor.
    death: int | None = None
    # The callee's value that this one continues.
    origin: "Value | None" = None
    # The contents follow from sizes alone.
    is_known: bool = False


class Role(Enum):
    BUILT_IN = auto()
    # A layer inside a built-in one.
    PART = auto()
    SEQUENTIAL = auto()
    LIST = auto()
    DICT = auto()
    MODEL = auto()


@dataclass(eq=False)
class Weight:
    value: Value
    tensor: Any
    is_parameter: bool
    # For a cache that is filled in one mode only, whether that is training.
    only_in_training: bool | None = None

    @property
    def is_frozen(self) -> bool:
        return self.is_parameter and not self.tensor.requires_grad


@dataclass(eq=False)
class Node:
    module: Any
    parent: "Node | None"
    key: str
    role: Role = Role.MODEL
    children: "dict[str, Node]" = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)
    # A built-in layer's weights that another layer declares.
    ties: dict[str, Weight] = field(default_factory=dict)
    caches: dict[str, Value] = field(default_factory=dict)
    constructor: Line = ()
    is_used: bool = False
    # The module's own `train` leaves it in eval mode.
    stays_in_eval: bool = False

    def __post_init__(self) -> None:
        self.value = Value(Kind.MEMBER, owner=self)

    @property
    def path(self) -> str:
        return ".".join(reversed([each.key for each in self.lineage() if each.parent]))

    def lineage(self) -> "Iterator[Node]":
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def descendants(self) -> "Iterator[Node]":
        yield self
        for child in self.children.values():
            yield from child.descendants()

    def scope(self) -> "Node":
        """The model that declares this layer."""
        return next(each for each in self.lineage() if each is not self and each.role is Role.MODEL)

    def cache(self, name: str) -> Value:
        return self.caches.setdefault(name, Value(Kind.MEMBER, None, name, owner=self))

    def is_needed(self) -> bool:
        return any(each.is_used or each.weights or each.ties for each in self.descendants())


class Form(Enum):
    FUNCTION = auto()
    METHOD = auto()
    ATTRIBUTE = auto()
    # `name` is the operator, or with one argument a prefix.
    OPERATOR = auto()
    UPDATE = auto()
    INDEX = auto()
    STORE = auto()
    # The first argument is the layer.
    LAYER = auto()
    # The calls that a `Sequential`, which is the first argument, made of its stages.
    STAGES = auto()
    # An axis of a shape, or with no axis all of them.
    SHAPE = auto()
    # A comparison of sizes that Python branched on, and that came out true.
    GUARD = auto()
    # The beginning of a trip of a loop, with the bounds as arguments, or the loop's end.
    TRIP = auto()
    # The trips of a loop, folded.
    LOOP = auto()
    OUTPUT = auto()


@dataclass(frozen=True)
class Code:
    """An argument that is written as it stands."""

    text: str


@dataclass(frozen=True)
class Context:
    has_grad: bool = True
    autocast: str | None = None


@dataclass(eq=False)
class Statement:
    form: Form
    name: str
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # A value, None, or nested lists of them.
    results: Any = None
    time: int = 0
    context: Context = Context()
    # It touches no memory, so it can be moved, or dropped if nothing needs it.
    is_pure: bool = False
    callee: "Frame | None" = None
    stages: "list[Statement]" = field(default_factory=list)
    # For a trip, the file and the line of its loop.
    site: tuple[str, int] = ("", 0)
    # The line of a script that it came from, as in `train.py:42`.
    place: str = ""
    # Its `Position` in compiled code, and the `Scope` whose `with` it is written in, if any.
    position: Any = None
    span: Any = None
    starts_graph: bool = False

    def operands(self) -> list[Value]:
        return values_in([self.args, self.kwargs])


@dataclass
class Input:
    name: str
    # A value, or a list of them.
    value: Any
    # The place in the signature of `forward`; None for what reached the callee by another way.
    position: int | None = None


@dataclass(eq=False)
class Frame:
    """One call of a module that becomes a `model`."""

    node: Node
    parent: "Frame | None"
    is_training: bool
    context: Context
    inputs: list[Input] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    is_finished: bool = False


def leaves(item: Any) -> Iterator[Any]:
    if isinstance(item, (list, tuple)):
        for part in item:
            yield from leaves(part)
    elif isinstance(item, Mapping):
        for part in item.values():
            yield from leaves(part)
    elif isinstance(item, slice):
        yield from (item.start, item.stop, item.step)
    else:
        yield item


def result_leaves(item: Any) -> Iterator[Any]:
    """Like `leaves`, and into dataclasses, which modules often return."""
    for leaf in leaves(item):
        if is_dataclass(leaf) and not isinstance(leaf, type):
            yield from result_leaves([getattr(leaf, each.name, None) for each in fields(leaf)])
        else:
            yield leaf


def values_in(item: Any) -> list[Value]:
    return [leaf for leaf in leaves(item) if isinstance(leaf, Value)]


def map_leaves(change: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, list):
        return [map_leaves(change, part) for part in item]
    if isinstance(item, tuple):
        return tuple([map_leaves(change, part) for part in item])
    if isinstance(item, dict):
        return {key: map_leaves(change, part) for key, part in item.items()}
    if isinstance(item, slice):
        return slice(change(item.start), change(item.stop), change(item.step))
    return change(item)


def flatten(statements: list[Statement]) -> Iterator[Statement]:
    """The statements of one frame, with each `Sequential` opened."""
    for statement in statements:
        if statement.form is Form.STAGES:
            yield from flatten(statement.stages)
        else:
            yield statement


def walk(frame: Frame) -> Iterator[tuple[Frame, Statement]]:
    """Every statement, in the order in which they began."""
    for statement in flatten(frame.statements):
        yield frame, statement
        if statement.callee:
            yield from walk(statement.callee)
