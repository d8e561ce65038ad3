"""Numbers that remember which shapes they came from, and record the arithmetic done on them."""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

from .branches import Branches, DataDependent
from .graph import Form, Value

ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}
# Each with its opposite.
COMPARISONS = {
    "eq": ("==", "!="),
    "ne": ("!=", "=="),
    "lt": ("<", ">="),
    "le": ("<=", ">"),
    "gt": (">", "<="),
    "ge": (">=", "<"),
}


class SizeRecorder(Protocol):
    """What a number needs of the trace that it came from."""

    branches: Branches

    def can_see(self, number: "Traced") -> bool: ...

    def note(self, form: Form, name: str, args: list[Any], seen: Any = None) -> Value: ...


class Traced:
    value: Value
    recorder: SizeRecorder
    # It came from `item()` of unknown contents: it may be computed with, but its value is unknown.
    is_opaque = False

    def __reduce_ex__(self, _: Any) -> Any:
        return type(plain(self)), (plain(self),)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))


class TracedInt(Traced, int):
    __hash__ = int.__hash__


class TracedFloat(Traced, float):
    __hash__ = float.__hash__

    def __int__(self) -> int:
        if self.is_opaque:
            raise DataDependent("a size or an index")
        return float.__int__(self)


def plain(item: Any) -> Any:
    if isinstance(item, Traced):
        return item.value.seen
    return item


def traced(value: Value, recorder: SizeRecorder, is_opaque: bool = False) -> Any:
    number = (TracedInt if isinstance(value.seen, int) else TracedFloat)(value.seen)
    number.value, number.recorder, number.is_opaque = value, recorder, is_opaque
    return number


def derive(form: Form, name: str, compute: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(each, (int, float)) for each in operands):
        return NotImplemented
    result = compute(*map(plain, operands))
    live = [each for each in operands if isinstance(each, Traced) and each.recorder.can_see(each)]
    if not live or not isinstance(result, (int, float)):
        return result
    is_opaque = any(each.is_opaque for each in live)
    recorder = live[0].recorder
    if is_opaque and form is Form.GUARD:
        return recorder.branches.decide()
    if is_opaque and not isinstance(result, float):
        raise DataDependent("a size or an index")
    if form is Form.GUARD:
        recorder.note(form, COMPARISONS[name][not result], list(operands))
        return result
    return traced(recorder.note(form, name, list(operands), result), recorder, is_opaque)


def method(form: Form, name: str, compute: Callable[..., Any], is_reflected: bool = False) -> Any:
    def run(*operands: Any) -> Any:
        return derive(form, name, compute, *(operands[::-1] if is_reflected else operands))

    return run


def define_operators() -> None:
    for name, symbol in ARITHMETIC.items():
        compute = getattr(operator, name)
        setattr(Traced, f"__{name}__", method(Form.OPERATOR, symbol, compute))
        setattr(Traced, f"__r{name}__", method(Form.OPERATOR, symbol, compute, True))
    for name in COMPARISONS:
        setattr(Traced, f"__{name}__", method(Form.GUARD, name, getattr(operator, name)))
    for name in ("floor", "ceil", "trunc"):
        setattr(Traced, f"__{name}__", method(Form.FUNCTION, f"math.{name}", getattr(math, name)))
    setattr(Traced, "__neg__", method(Form.OPERATOR, "-", operator.neg))  # noqa: B010


define_operators()
