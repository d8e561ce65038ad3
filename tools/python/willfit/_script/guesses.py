"""What a script gets when it reads a fake tensor."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from .._torch.graph import Value
from .._torch.routing import maker_of
from .._torch.sizes import ARITHMETIC, COMPARISONS

# It passes for a loss, a probability and a score.
REAL = 0.5
# It passes for a count and for a class.
INTEGER = 1
ORDERS = {symbols[0]: getattr(operator, name) for name, symbols in COMPARISONS.items()}


class Guess:
    """A number that stands for one of the real run's, as does all that is computed from it."""

    # Whether one has been compared since this was last cleared.
    was_compared: ClassVar[bool] = False

    def __reduce_ex__(self, _: Any) -> Any:
        return type(bare(self)), (bare(self),)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))


class GuessedInt(Guess, int):
    __hash__ = int.__hash__


class GuessedFloat(Guess, float):
    __hash__ = float.__hash__


def bare(item: Any) -> Any:
    if isinstance(item, GuessedInt):
        return int.__int__(item)
    return float.__float__(item) if isinstance(item, GuessedFloat) else item


def guessed(number: Any) -> Any:
    if type(number) is bool:
        Guess.was_compared = True
    kind = {int: GuessedInt, float: GuessedFloat}.get(type(number))
    return kind(number) if kind else number


def lifted(compute: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def run(*operands: Any) -> Any:
        if not all(isinstance(each, (int, float)) for each in operands):
            return NotImplemented
        return guessed(compute(*map(bare, operands[::-1] if is_reflected else operands)))

    return run


def define_operators() -> None:
    for name in (*ARITHMETIC, *COMPARISONS, "neg", "abs"):
        setattr(Guess, f"__{name}__", lifted(getattr(operator, name)))
    for name in ARITHMETIC:
        setattr(Guess, f"__r{name}__", lifted(getattr(operator, name), True))


def is_likely(item: Any) -> bool:
    """The answer to a condition in a healthy run, where no number is NaN or out of range."""
    maker = maker_of(item) if isinstance(item, Value) else None
    if not maker:
        return False
    name, operands = maker.name.rpartition(".")[2], maker.args
    if name in ("all", "any", ""):
        return is_likely(operands[0])
    if name in ("~", "logical_not"):
        return not is_likely(operands[0])
    if name in ("&", "|"):
        return (all if name == "&" else any)(map(is_likely, operands))
    if name in ORDERS:
        numbers = [each if isinstance(each, (int, float)) else REAL for each in operands]
        return bool(ORDERS[name](*numbers))
    return name == "isfinite"


def filled_like(tensor: Any) -> Any:
    """A tensor on the host, with made-up contents."""
    number = REAL if tensor.is_floating_point() else INTEGER * (tensor.numel() == 1)
    filled = torch.full(tensor.shape, number, dtype=tensor.dtype, device="cpu")
    filled.is_guessed = True
    return filled


define_operators()
