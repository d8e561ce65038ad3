"""Loops whose number of trips follows from a shape, such as a scan over tokens or over chunks.

Only the first trip and the last are run, so that traces at all sizes have the same operators. The
two show what one trip hands to the next, which is enough to write a `for`.
"""

import builtins
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from .bindings import is_looped_over, users_frame
from .graph import Form, Kind, Statement, Value, leaves, values_in
from .sizes import Traced, derive, plain, traced

# A file and a line.
LoopSite = tuple[str, int]
BEGIN, END = "begin", "end"


class MustUnroll(Exception):
    """The loop's trips differ, so each must be run."""

    def __init__(self, site: LoopSite) -> None:
        self.site = site


def trips(recorder: Any, site: LoopSite, bounds: list[Any]) -> Iterator[Any]:
    span = range(*map(plain, bounds))
    begins = []
    recorder.loops.append(site)
    recorder.open_loops += 1
    try:
        for index in (span[0], span[-1]):
            begins.append(recorder.add(Statement(Form.TRIP, BEGIN, recorder.describe(bounds))))
            begins[-1].site, begins[-1].results = site, Value(Kind.PLAIN, recorder.frame, "index")
            begins[-1].results.seen = index
            yield traced(begins[-1].results, recorder)
        recorder.add(Statement(Form.TRIP, END, []))
    finally:
        recorder.open_loops -= 1
    for value in recorder.values.values():
        if value.maker and begins[0].time < value.maker.time < begins[1].time:
            recorder.repeats[value] = len(span) - 1


def site_of(frame: FrameType) -> LoopSite:
    return frame.f_code.co_filename, frame.f_lineno


def may_fold(recorder: Any, caller: FrameType) -> bool:
    is_free = not recorder.open_loops and site_of(caller) not in recorder.unrolled
    return is_free and is_looped_over(caller)


def chunks(recorder: Any, tensor: Any, size: int, axis: int) -> Iterator[Any] | None:
    """`tensor.split(size, axis)`, if it is looped over."""
    caller = users_frame()
    if not (id(tensor) in recorder.values and tensor.shape[axis] and may_fold(recorder, caller)):
        return None

    def pieces(site: LoopSite) -> Iterator[Any]:
        before = (slice(None),) * (axis % tensor.dim())
        for start in trips(recorder, site, [0, tensor.size(axis), size]):
            yield tensor[(*before, slice(start, start + size))]

    return pieces(site_of(caller))


def is_over_an_axis(bounds: tuple[Any, ...]) -> bool:
    """Any other size then gives another count of trips, which comparing traces notices."""
    stop = bounds[min(len(bounds), 2) - 1]
    maker = stop.value.maker if isinstance(stop, Traced) else None
    return bool(maker and maker.form is Form.SHAPE) and abs(range(*bounds).step) == 1


def size_builtins(recorder: Any, folds_all: bool) -> dict[str, Any]:
    """Stand-ins for the built-ins that would forget where a size came from."""

    def traced_range(*bounds: Any) -> Any:
        live = [each for each in bounds if isinstance(each, Traced) and recorder.can_see(each)]
        span, caller = range(*bounds), sys._getframe(1)
        if not live or (not is_looped_over(caller) if folds_all else is_over_an_axis(bounds)):
            return span
        if span and may_fold(recorder, caller):
            return trips(recorder, site_of(caller), list(bounds))
        if abs(span.step) == 1:
            for each in live:
                recorder.note(Form.GUARD, "==", [each, plain(each)])
        else:  # comparing records the guard
            operator.eq(-((bounds[0] - bounds[1]) // bounds[2]), len(span))
        return span

    def traced_len(item: Any) -> Any:
        return item.size(0) if id(item) in recorder.values and item.dim() else len(item)

    def extreme(name: str) -> Any:
        def choose(*items: Any, **options: Any) -> Any:
            builtin = getattr(builtins, name)
            if len(items) > 1 and not options and all(isinstance(each, int) for each in items):
                return derive(Form.FUNCTION, name, builtin, *items)
            return builtin(*items, **options)

        return choose

    return {"range": traced_range, "len": traced_len, "min": extreme("min"), "max": extreme("max")}


@dataclass
class Loop:
    begin: Statement
    end: Statement
    # The last trip, which stands for all.
    body: list[Statement]
    index: Value
    # For each value of the first trip, the last trip's.
    twins: dict[Value, Value] = field(default_factory=dict)
    # For each value of the first trip that the next one reads, what the first read in its place.
    initial: dict[Value, Value] = field(default_factory=dict)

    def collected(self) -> list[Value]:
        """The first trip's tensors that outlive the loop, and so are in a list."""
        tensors = (each for each in self.twins if each.kind is Kind.TENSOR)
        return [each for each in tensors if each.death is None or each.death >= self.end.time]


def loop_at(statements: list[Statement], start: int) -> tuple[Loop, int]:
    """The loop that begins there, and the index after its end."""
    begin = statements[start]
    unlike = MustUnroll(begin.site)
    marks = [at for at in range(start, len(statements)) if statements[at].form is Form.TRIP][:3]
    if [statements[at].name for at in marks] != [BEGIN, BEGIN, END]:
        raise unlike
    first, last = statements[marks[0] : marks[1]], statements[marks[1] : marks[2]]
    loop = Loop(begin, statements[marks[2]], last[1:], last[0].results)
    if len(first) != len(last):
        raise unlike
    for a, b in zip(first, last, strict=True):
        ours, theirs = (list(leaves([each.args, each.kwargs])) for each in (a, b))
        made, made_again = values_in(a.results), values_in(b.results)
        if (a.form, a.name, len(ours), len(made)) != (b.form, b.name, len(theirs), len(made_again)):
            raise unlike
        if a.form is Form.STAGES or not (a.is_pure or a.context == begin.context):
            raise unlike
        loop.twins.update(zip(made, made_again, strict=True))
    for a, b in zip(first, last, strict=True):
        for x, y in zip(leaves([a.args, a.kwargs]), leaves([b.args, b.kwargs]), strict=True):
            if isinstance(x, Value) and x in loop.twins:
                is_alike = loop.twins[x] is y
            elif isinstance(y, Value) and y in loop.twins:
                is_alike = isinstance(x, Value) and loop.initial.setdefault(y, x) is x
            else:
                is_alike = x == y
            if not is_alike:
                raise unlike
    lists = [[each, loop.twins[each]] for each in loop.collected()]
    for later in statements[marks[2] + 1 :]:
        others = [each for each in later.args if not (isinstance(each, list) and each in lists)]
        if any(each in loop.twins for each in values_in([others, later.kwargs])):
            raise unlike
    return loop, marks[2] + 1


def gather_loops(statements: list[Statement]) -> list[Statement | Loop]:
    gathered: list[Statement | Loop] = []
    at = 0
    while at < len(statements):
        if statements[at].form is Form.TRIP:
            loop, at = loop_at(statements, at)
            gathered.append(loop)
        else:
            gathered.append(statements[at])
            at += 1
    return gathered
