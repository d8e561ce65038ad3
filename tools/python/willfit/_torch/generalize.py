"""Makes a trace hold at other sizes and dtypes, by comparing it with traces made at those.

Sizes that Python computed from shapes are in the trace as arithmetic. Evaluating that arithmetic on
another trace's shapes checks it, and shows which comparisons depend on a symbol; those become
`require`s. A number whose history was lost, to `int()` or to NumPy, is fitted to the symbols. If
the operators themselves change with a symbol, or a number fits no formula, the symbol is pinned.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import torch

from .._errors import TraceError
from .graph import (
    Code,
    Form,
    Frame,
    Kind,
    Statement,
    Value,
    flatten,
    leaves,
    map_leaves,
    values_in,
    walk,
)
from .sizes import ARITHMETIC, COMPARISONS

OPERATORS = {symbol: getattr(operator, name) for name, symbol in ARITHMETIC.items()}
OPERATORS |= {symbols[0]: getattr(operator, name) for name, symbols in COMPARISONS.items()}
FUNCTIONS: dict[str, Any] = {"min": min, "max": max}
FUNCTIONS |= {f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")}

# An argument: the statement, and the index among its leaves.
Place = tuple[Statement, int]
Retrace = Callable[[dict[str, int], Any], Frame]


class Unlike(Exception):
    """The two traces ran different operators."""


def arguments(statement: Statement) -> list[Any]:
    return list(leaves([statement.args, statement.kwargs]))


def replace(place: Place, item: Any) -> None:
    statement, index = place
    items = arguments(statement)
    items[index] = item
    rest = iter(items)
    statement.args, statement.kwargs = map_leaves(
        lambda _: next(rest), (statement.args, statement.kwargs)
    )


def seen(item: Any) -> Any:
    return item.seen if isinstance(item, Value) else item


@dataclass
class Comparison:
    """The base trace, laid over another."""

    cast: Any = None
    # The other trace's symbols.
    sizes: dict[str, int] = field(default_factory=dict)
    # What each of the base's values is in the other trace.
    there: dict[Value, Any] = field(default_factory=dict)
    # The values that were computed from a size that differs.
    tainted: set[Value] = field(default_factory=set)
    # The numbers and dtypes in the other trace's arguments.
    actual: dict[Place, Any] = field(default_factory=dict)
    # The arguments that the base does not predict.
    wrong: list[Place] = field(default_factory=list)
    tested: set[Statement] = field(default_factory=set)
    flipped: set[Statement] = field(default_factory=set)
    is_alike: bool = True

    def run(self, base: Frame, other: Frame) -> "Comparison":
        for ours, theirs in zip(base.inputs, other.inputs, strict=True):
            self.there[ours.value] = theirs.value.seen
        self.compare_frames(base, other)
        return self

    def predicted(self, item: Any) -> Any:
        return self.there[item] if isinstance(item, Value) else item

    def compare_frames(self, base: Frame, other: Frame) -> None:
        """A difference ends one call's comparison only, so later calls still show their guards."""
        others = (each for each in flatten(other.statements) if not each.is_pure)
        try:
            for statement in flatten(base.statements):
                if statement.is_pure:
                    self.evaluate(statement)
                else:
                    self.compare(statement, next(others, None))
        except (Unlike, ArithmeticError, LookupError):
            self.is_alike = False
        if next(others, None):
            self.is_alike = False

    def compare(self, ours: Statement, theirs: Statement | None) -> None:
        if not theirs or (ours.form, ours.name) != (theirs.form, theirs.name):
            raise Unlike
        items, others = arguments(ours), arguments(theirs)
        if len(items) != len(others) or (ours.form is Form.LAYER and items[0] is not others[0]):
            raise Unlike
        for index, (item, other) in enumerate(zip(items, others, strict=True)):
            if isinstance(seen(item), (int, float, torch.dtype)):
                self.actual[ours, index] = seen(other)
                # A real constant, such as a scale, has no bearing on memory.
                is_scale = isinstance(item, float) and not ours.name.endswith("interpolate")
                if self.predicted(item) != seen(other) and not is_scale:
                    self.wrong.append((ours, index))
        if ours.form is Form.TRIP and ours.results:
            self.there[ours.results] = theirs.results.seen
            self.tainted.add(ours.results)
            return
        if ours.callee and theirs.callee:
            self.compare_frames(ours.callee, theirs.callee)
        tensors = (each for each in values_in(theirs.results) if each.kind is Kind.TENSOR)
        for value in values_in(ours.results):
            if value.kind is Kind.PLAIN and value.origin:
                self.there[value] = self.there[value.origin]
                if value.origin in self.tainted:
                    self.tainted.add(value)
            elif counterpart := next(tensors, None):
                self.there[value] = counterpart.seen
            else:
                raise Unlike

    def evaluate(self, statement: Statement) -> None:
        first, results = statement.args[0], values_in(statement.results)
        if isinstance(first, Code):
            self.there[results[0]] = self.sizes.get(first.text, results[0].seen)
            if self.there[results[0]] != results[0].seen:
                self.tainted.add(results[0])
            return
        if statement.name == "dtype" and first.kind is Kind.MEMBER:
            self.there[results[0]] = self.cast or results[0].seen
            return
        given = list(map(self.predicted, statement.args))
        is_tainted = any(each in self.tainted for each in statement.operands())
        if statement.form is Form.GUARD:
            if not OPERATORS[statement.name](*given):
                self.flipped.add(statement)
            is_identity = statement.name in ("==", "<=", ">=") and given[0] == given[1] != seen(
                first
            ) == seen(statement.args[1])
            if is_tainted and not is_identity:
                self.tested.add(statement)
            return
        if statement.form is Form.SHAPE:
            found = [given[0].shape[given[1]]] if len(given) > 1 else given[0].shape
        elif statement.form is Form.OPERATOR:
            found = [OPERATORS[statement.name](*given) if len(given) > 1 else -given[0]]
        elif statement.form is Form.FUNCTION:
            found = [FUNCTIONS[statement.name](*given)]
        else:
            found = [given[0].dtype if statement.name == "dtype" else math.prod(given[0].shape)]
        if len(found) != len(results):
            raise Unlike
        for value, number in zip(results, found, strict=True):
            self.there[value] = number
            if is_tainted or number != value.seen:
                self.tainted.add(value)


def formula(number: int, sizes: dict[str, int], points: dict[str, dict[int, int]]) -> str | None:
    """`points` has what the number became when one symbol at a time took other sizes."""
    points = {name: found for name, found in points.items() if set(found.values()) - {number}}
    for offset in (0, -1, 1, -2, 2, *intercepts(number, sizes, points)):
        factor, names = Fraction(number - offset), []
        for name, found in points.items():
            powers = [
                power
                for power in (1, 2, 3)
                if all(
                    (other - offset) * sizes[name] ** power == (number - offset) * size**power
                    for size, other in found.items()
                )
            ]
            if not powers or (offset and len(found) < 2):
                break
            factor /= sizes[name] ** powers[0]
            names += [name] * powers[0]
        else:
            text = " * ".join([str(factor.numerator)] * (factor.numerator != 1) + names)
            text += f" // {factor.denominator}" * (factor.denominator != 1)
            return text + f" {'+' if offset > 0 else '-'} {abs(offset)}" * (offset != 0)
    return None


def intercepts(number: int, sizes: dict[str, int], points: dict[str, dict[int, int]]) -> list[int]:
    lines = (
        number - Fraction(other - number, size - sizes[name]) * sizes[name]
        for name, found in points.items()
        for size, other in found.items()
    )
    return [int(each) for each in lines if each.denominator == 1]


def is_trivial(guard: Statement) -> bool:
    """Such as that a tensor is not empty."""
    size, bound = guard.args
    is_size = (
        isinstance(size, Value) and size.maker and size.maker.form in (Form.SHAPE, Form.METHOD)
    )
    return bool(is_size) and (guard.name, bound) in (("!=", 0), (">", 0), (">=", 0), (">=", 1))


class Generalizer:
    def __init__(self, base: Frame, sizes: dict[str, int], retrace: Retrace) -> None:
        self.base = base
        self.sizes = sizes
        self.retrace = retrace
        self.samples: dict[str, dict[int, Comparison]] = {name: {} for name in sizes}
        self.guards: dict[str, set[Statement]] = {name: set() for name in sizes}
        # The symbols for which the trace holds only at the traced size.
        self.pinned: set[str] = set()
        self.constrains_batch = False
        self.branches_on_dtype = False

    def run(self) -> "Generalizer":
        for name, size in self.sizes.items():
            self.sample(name, size)
        samples = [each for name in self.sizes for each in self.samples[name].values()]
        dtypes = self.compare_dtypes()
        self.branches_on_dtype = bool(dtypes and not dtypes.is_alike)
        for place in dict.fromkeys(place for each in samples for place in each.wrong):
            self.repair(place)
        self.follow_dtypes(dtypes)
        # A branch that went the other way to no effect is no condition.
        harmless = {guard for each in samples for guard in each.flipped}
        for name, guards in self.guards.items():
            for guard in guards - harmless:
                if not self.is_negligible(guard):
                    guard.is_pure, guard.results = False, None
                    self.constrains_batch |= name == "batch"
        return self

    def is_negligible(self, guard: Statement) -> bool:
        return is_trivial(guard)

    @staticmethod
    def only_excludes_one(guard: Statement) -> bool:
        """Such as that a size is more than 1, or is not 0."""
        left, right = map(seen, guard.args)
        excludes = {"!=": 1 in (left, right), ">": right == 1, "<": left == 1}
        return is_trivial(guard) or excludes.get(guard.name, False)

    def compare_at(self, name: str, size: int) -> Comparison | None:
        try:
            other = self.retrace(self.sizes | {name: size}, None)
        except TraceError:  # the module does not take that size
            return None
        comparison = Comparison(sizes={name: size}).run(self.base, other)
        self.guards[name] |= comparison.tested
        return comparison

    def sample(self, name: str, size: int) -> None:
        found = self.samples[name]
        # A distant batch shows more of what `len()` hides. Multiples keep what divided a dim.
        batches, multiples = [size + 127, size + 1, size + 3], [2 * size, size // 2, 3 * size]
        others = batches if name == "batch" else multiples
        for other in dict.fromkeys([*others, size // 4, size - 1]):
            if other < 2 or not (comparison := self.compare_at(name, other)):
                continue
            if comparison.flipped and (comparison.wrong or not comparison.is_alike):
                continue  # the other side of a branch, which a `require` will rule out
            if not comparison.is_alike:
                found.clear()
                break
            found[other] = comparison
            if len(found) > 1 or not comparison.wrong:
                break
        if not found:
            self.pinned.add(name)
        elif name == "batch" and size > 1 and not all(map(is_trivial, self.guards[name])):
            one = self.compare_at(name, 1)
            if one and one.is_alike and not (one.flipped and one.wrong):
                found[1] = one

    def repair(self, place: Place) -> None:
        number = seen(arguments(place[0])[place[1]])
        points = {
            name: {size: each.actual[place] for size, each in found.items()}
            for name, found in self.samples.items()
        }
        varying = {name for name, found in points.items() if set(found.values()) - {number}}
        numbers = [number, *(each for found in points.values() for each in found.values())]
        if not varying:
            replace(place, number)
        elif all(type(each) is int for each in numbers) and (
            text := formula(number, self.sizes, points)
        ):
            replace(place, Code(text))
        elif not isinstance(number, float) or place[0].name.endswith("interpolate"):
            self.pinned |= varying

    def compare_dtypes(self) -> Comparison | None:
        reads = [each.results.seen for _, each in walk(self.base) if each.name == "dtype"]
        given = (item for _, each in walk(self.base) for item in arguments(each))
        if not any(isinstance(item, torch.dtype) and item in reads for item in given):
            return None
        cast = torch.float32 if {torch.bfloat16, torch.float16} & set(reads) else torch.bfloat16
        try:
            return Comparison(cast).run(self.base, self.retrace(self.sizes, cast))
        except TraceError:
            return None

    def follow_dtypes(self, comparison: Comparison | None) -> None:
        """A dtype that changed with the model's came from the latest `x.dtype` that did so too."""
        if not comparison:
            return
        changed: dict[Statement, list[int]] = {}
        for statement, index in comparison.wrong:
            changed.setdefault(statement, []).append(index)
        reads: dict[Frame | None, list[Value]] = {}
        before_loop: list[Value] | None = None
        for frame, statement in walk(self.base):
            if statement.form is Form.TRIP:  # what a trip reads is its own
                reads[frame] = list(reads.get(frame, []) if before_loop is None else before_loop)
                before_loop = list(reads[frame]) if statement.results else None
            if statement.name == "dtype":
                reads.setdefault(frame, []).append(statement.results)
            for index in changed.get(statement, []):
                pair = (seen(arguments(statement)[index]), comparison.actual[statement, index])
                scope: Frame | None = frame
                while scope:
                    alike = [
                        each
                        for each in reads.get(scope, [])
                        if (each.seen, comparison.there.get(each)) == pair
                    ]
                    if alike:
                        replace((statement, index), alike[-1])
                    scope = None if alike else scope.parent
