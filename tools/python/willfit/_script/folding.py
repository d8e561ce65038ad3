"""Folds the trips of a script's loops, which were recorded one by one, back into loops."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from .._torch.compiling import Scope
from .._torch.folding import fold_loops
from .._torch.text import Line, block, template
from .loops import LONGEST_PERIOD

STEPS = ("for _ in steps()",)


@dataclass
class Item:
    """A statement, with what is done around it to let go of tensors where Python did."""

    line: Line = ()
    heads: str = ""
    # What must be the same, beside the text, for two trips to be one.
    likeness: Any = None
    # Before it, each new variable takes over from an old one.
    moves: list[tuple[str, str]] = field(default_factory=list)
    drops: list[str] = field(default_factory=list)
    # The drops that not every trip has.
    optional: frozenset[str] = frozenset()
    # The variables that hold a tensor before it, and those that still do after it.
    before: frozenset[str] = frozenset()
    after: frozenset[str] = frozenset()
    span: Scope | None = None
    # With these, `line` is the head of a loop, or of a span.
    body: "list[Item]" = field(default_factory=list)


def is_loop(item: Item) -> bool:
    return bool(item.body) and str(item.line[0]).startswith("for ")


def is_idle_in(item: Item, other: Item) -> bool:
    """Whether the other's moves and drops would change nothing here, as in a first trip."""
    moved = {name for move in other.moves if move not in item.moves for name in move}
    return not moved & item.before and not set(other.drops) & item.after


def merged(first: list[Item], second: list[Item], is_exact: bool) -> list[Item] | None:
    """Lines that serve for both. Unless `is_exact`, numbers such as offsets are the first's."""
    if len(first) != len(second):
        return None
    items = []
    for a, b in zip(first, second, strict=True):
        is_alike = a.line == b.line or (not is_exact and template(a.line) == template(b.line))
        if not is_alike or a.likeness != b.likeness or (a.line and a.heads != b.heads):
            return None
        if a.line and (a.span is None) != (b.span is None):
            return None
        body = merged(a.body, b.body, is_exact)
        if body is None or not is_idle_in(a, b) or not is_idle_in(b, a):
            return None
        both = dataclasses.replace(
            a, body=body, before=a.before | b.before, after=a.after | b.after
        )
        both.moves = list(dict.fromkeys(a.moves + b.moves))
        both.drops = list(dict.fromkeys(a.drops + b.drops))
        both.optional = a.optional | b.optional | {*a.drops} ^ {*b.drops}
        items.append(both)
    return items


def repetition(trips: list[list[Item]], period: int, is_exact: bool) -> tuple[int, list[Item]]:
    """How often the first `period` trips recur, and the lines for all of them."""
    body, count = list(itertools.chain(*trips[:period])), 1
    for start in range(period, len(trips) - period + 1, period):
        following = list(itertools.chain(*trips[start : start + period]))
        if (both := merged(body, following, is_exact)) is None:
            break
        body, count = both, count + 1
    return count, body


def fold_trips(trips: list[list[Item]], is_endless: bool) -> list[Item]:
    items: list[Item] = []
    while trips:
        found = {n: repetition(trips, n, not is_endless) for n in range(1, LONGEST_PERIOD + 1)}
        period = max(found, key=lambda n: n * found[n][0] * (found[n][0] > 1))
        count, body = found[period]
        head = STEPS if is_endless else (f"for _ in range({count})",)
        spans = {each.span for trip in trips[: period * count] for each in trip if each.line}
        span = spans.pop() if len(spans) == 1 else None
        items += [Item(head, span=span, body=body)] if count > 1 else body
        trips = trips[period * count :]
    return items


def moved_variables(items: list[Item]) -> list[str]:
    own = [old for each in items for _, old in each.moves]
    return own + [name for each in items for name in moved_variables(each.body)]


def plain_lines(item: Item, moved: Collection[str]) -> list[Line]:
    """`del` is for a variable that is bound, and that nothing reads before it is bound again."""
    moves = [(f"{new} = {old}",) for new, old in item.moves]
    cleared = [each for each in item.drops if each in item.optional or each in moved]
    deleted = ", ".join(each for each in item.drops if each not in cleared)
    drops = [(f"{each} = None",) for each in cleared] + [(f"del {deleted}",)] * bool(deleted)
    return [*moves, *[item.line] * bool(item.line), *drops]


def enclosed(items: list[Item], outer: Scope | None) -> Iterator[Item]:
    """Each span becomes one item. What its last statement drops is dropped after it."""
    spans: list[Scope | None] = []
    for each in items:
        spans.append(each.span if each.line or not spans else spans[-1])
    for span, group in itertools.groupby(zip(spans, items, strict=True), lambda each: each[0]):
        inside = [each for _, each in group]
        if not span or span is outer:
            yield from inside
            continue
        end = max((at + 1 for at, each in enumerate(inside) if each.line), default=0)
        if end:
            last = inside[end - 1]
            body = [*inside[: end - 1], dataclasses.replace(last, drops=[])]
            yield Item((f"with {span.head}",), span=span, body=body)
            yield Item(drops=last.drops, optional=last.optional)
        yield from inside[end:]


def written(
    items: list[Item], moved: Collection[str], outer: str = "", span: Scope | None = None
) -> list[Line]:
    """A loop whose statements all have one context goes inside it."""

    def lines_of(item: Item, heads: str) -> list[Line]:
        if not item.body:
            return plain_lines(item, moved)
        return [block(item.line, written(item.body, moved, heads, item.span))]

    lines: list[Line] = []
    shown = [each for each in enclosed(items, span) if each.line or each.drops]
    contexts: list[str] = []
    for own in map(context_of, shown):
        contexts.append(own if own is not None else contexts[-1] if contexts else outer)
    for heads, group in itertools.groupby(zip(contexts, shown, strict=True), lambda each: each[0]):
        heads, inner = heads or outer, []
        for are_loops, run in itertools.groupby((each for _, each in group), is_loop):
            found = [line for each in run for line in lines_of(each, heads)]
            inner += found if are_loops else fold_loops(found)
        lines += inner if heads == outer else [block((f"with {heads}",), inner)]
    return lines


def context_of(item: Item) -> str | None:
    """None for an item that any will do for."""
    if not item.body:
        return item.heads if item.line else None
    inner = set(map(context_of, item.body)) - {None}
    heads = inner.pop() if len(inner) == 1 else ""
    # Autocast keeps its casts of the weights until its block ends.
    return "" if "autocast" in (heads or "") and item.line == STEPS else heads
