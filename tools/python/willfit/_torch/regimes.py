"""Traces one call at every length, for a module that branches on the length.

A trace holds where its guards do. Written in terms of the length, they show a length at which no
trace holds yet, such as the first past a sliding window. That is traced next.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from .._errors import TraceError
from .generalize import Comparison, Generalizer
from .graph import Code, Form, Statement, Value
from .session import Session
from .tracer import Trace

FIRST_LENGTH = 9
# Contents that follow from the length are worked out only while they are small.
DISTANT_LENGTH = 1 << 15
LONGEST_TRACED = 1 << 18
MOST_REGIMES = 6
NEEDLESS = re.compile(r"(?<!\w)\((\w+)\)")


class Condition:
    def __init__(self, name: str, clauses: list[str]) -> None:
        self.name = name
        self.clauses = clauses
        self.holds_at: Callable[[int], bool] = eval(f"lambda {name}: {self}", {"math": math})

    def __str__(self) -> str:
        return " and ".join(self.clauses) or "True"

    def lengths(self, longest: int) -> list[int]:
        """Those worth trying: all short ones, and those around each number that is mentioned."""
        numbers = {int(each) for each in re.findall(r"\d+", str(self))} | {DISTANT_LENGTH, longest}
        around = (n * k + step for n in numbers for k in (1, 2, 4) for step in range(-3, 4))
        return sorted(each for each in {*range(1, 1100), *around} if 0 < each <= longest)


@dataclass
class Regime:
    condition: Condition
    trace: Trace
    branches_on_dtype: bool


class LengthGeneralizer(Generalizer):
    """Follows the batch and one length. At a size of 1, the operators of other sizes are taken."""

    def __init__(self, trace: Trace, sizes: dict[str, int], session: Session, longest: int) -> None:
        super().__init__(trace.root, sizes, session.retrace)
        self.longest = longest
        self.clauses: dict[Statement, str] = {}

    def is_negligible(self, guard: Statement) -> bool:
        return self.only_excludes_one(guard)

    def add_sample(self, name: str, size: int) -> Comparison | None:
        comparison = self.compare_at(name, size)
        if not comparison or (comparison.flipped and (comparison.wrong or not comparison.is_alike)):
            return None
        if not comparison.is_alike:
            raise TraceError(f"its operators change with `{name}` in a way that cannot be followed")
        self.samples[name][size] = comparison
        return comparison

    def sample(self, name: str, size: int) -> None:
        for other in dict.fromkeys((size + 1, size - 1, 2 * size)):
            if other > 1 and (near := self.add_sample(name, other)):
                break
        else:
            self.pinned.add(name)
            return
        if name == "batch":
            if near.wrong:
                self.add_sample(name, size + 3)
            return
        self.read_guards(name, near, other)
        condition = Condition(name, list(set(self.clauses.values())))
        farthest = min(self.longest - 2, max(DISTANT_LENGTH, 2 * size))
        distant = max(filter(condition.holds_at, condition.lengths(farthest)), default=size)
        if distant > max(size, other) and not self.add_sample(name, distant):
            self.add_sample(name, min(distant, 7 * size + 2))
        self.read_guards(name, near, other)

    def read_guards(self, name: str, near: Comparison, other: int) -> None:
        def spelled(item: Any) -> str:
            if not isinstance(item, Value):
                return item.text if isinstance(item, Code) else repr(item)
            if item.origin:
                return spelled(item.origin)
            maker = item.maker
            if maker and maker.form in (Form.OPERATOR, Form.FUNCTION):
                parts = list(map(spelled, maker.args))
                if maker.form is Form.FUNCTION:
                    return f"{maker.name}({', '.join(parts)})"
                text = f" {maker.name} ".join(parts) if parts[1:] else maker.name + parts[0]
                return f"({text})"
            slope = Fraction(near.there.get(item, item.seen) - item.seen, other - self.sizes[name])
            rest = item.seen - int(slope) * self.sizes[name]
            term = name if slope == 1 else f"{int(slope)} * {name}"
            return f"({term}{f' + {rest}' * (rest != 0)})" if slope else f"({item.seen})"

        for guard in sorted(self.guards[name] - self.clauses.keys(), key=lambda each: each.time):
            if not self.is_negligible(guard):
                text = f" {guard.name} ".join(map(spelled, guard.args))
                self.clauses[guard] = NEEDLESS.sub(r"\1", NEEDLESS.sub(r"\1", text))

    def condition(self, name: str) -> Condition:
        if name in self.pinned:
            return Condition(name, [f"{name} == {self.sizes[name]}"])
        clauses = dict.fromkeys(text for guard, text in self.clauses.items() if not guard.is_pure)
        alone = (Condition(name, [each]) for each in clauses)
        telling = [each for each in alone if not all(map(each.holds_at, each.lengths(1 << 40)))]
        return Condition(name, list(map(str, telling)))


def trace_regimes(session: Session, name: str, batch: int, longest: int) -> list[Regime]:
    """`longest` is the length that the model was made for. Where no regime holds, the guards of the
    last one refuse the length."""
    regimes: list[Regime] = []
    length: int | None = min(FIRST_LENGTH, longest - 2)
    while length and len(regimes) < MOST_REGIMES:
        sizes = {"batch": batch, name: length}
        try:
            trace = session.trace(sizes)
            found = LengthGeneralizer(trace, sizes, session, longest)
            found.run()
            is_told = any(not each.is_pure for each in found.guards[name])
            if "batch" in found.pinned or (name in found.pinned and not (regimes and is_told)):
                raise TraceError(f"it can be traced at one size of `{min(found.pinned)}` only")
        except TraceError:
            if regimes:
                break
            raise
        regimes.append(Regime(found.condition(name), trace, found.branches_on_dtype))
        conditions = [each.condition for each in regimes]
        lengths = sorted({each for one in conditions for each in one.lengths(LONGEST_TRACED)})
        left = [n for n in lengths if not any(each.holds_at(n) for each in conditions)]
        # A length of 1 comes last, since a trace there holds nowhere else.
        length = min(set(left) - {length}, key=lambda each: (each == 1, each), default=None)
    return regimes
