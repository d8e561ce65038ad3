"""Says which `with compiled(...)` each statement goes in, and whether a graph starts at it."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from .compiling import Scope
from .folding import fold_loops
from .graph import Frame, Statement, flatten, walk
from .text import Line, block

EAGER = Scope(None, "compiled(False)")
GRAPH_BREAK: Line = ("graph_break()",)
# A line, with its span and the heads of its other contexts.
Row = tuple[Scope | None, str, Line]


def graph_of(statement: Statement) -> tuple[Any, bool] | None:
    """What stands for its graph, and whether that is an inner call's. None if it is eager."""
    position = statement.position
    if not position or not position.scope:
        return None
    if not position.scope.is_broken:
        return position.scope, False
    # A function that is called at a break, or from eager code, is compiled by itself.
    for depth, (visit, offset) in enumerate(position.calls):
        if visit.is_whole:
            if visit.breaks:
                return None
            continue
        earlier = bisect.bisect_left(visit.breaks, statement.time)
        if earlier < visit.skipped_from and offset not in visit.broken:
            return (visit, earlier), depth > 0
    return None


def is_run(statement: Statement) -> bool:
    return not statement.is_pure and statement.position is not None


def scope_of(statement: Statement) -> Scope | None:
    """A call is compiled if any of it is."""
    scope: Scope | None = statement.position.scope
    if scope and not scope.is_broken:
        return scope
    if not statement.callee:
        return scope if graph_of(statement) else None
    inside = [each for _, each in walk(statement.callee) if is_run(each) and not each.callee]
    is_compiled = any(each.position.scope is scope and graph_of(each) for each in inside)
    return scope if is_compiled or not inside else None


class Marker:
    def __init__(self, ignored: Scope | None) -> None:
        self.ignored = ignored
        self.graph: Any = None
        self.has_compiled = False
        self.begun: set[Scope | None] = set()

    def mark(self, frame: Frame, outer: Scope | None) -> None:
        span = None
        for statement in flatten(frame.statements):
            if is_run(statement):
                scope = scope_of(statement)
                scope = None if scope is self.ignored else scope
                span = None if scope is outer else scope or EAGER
                self.has_compiled |= scope is not None
                if statement.callee:
                    self.mark(statement.callee, scope)
                else:
                    graph = graph_of(statement) if scope else None
                    # An inner call is always marked, so that like blocks read alike.
                    if graph and graph != self.graph:
                        statement.starts_graph = graph[1] or statement.position.scope in self.begun
                    self.graph = graph
                    self.begun.add(statement.position.scope)
            statement.span = span


def mark_spans(root: Frame, whole: Scope | None = None) -> bool:
    """Whether anything is compiled. The setting covers `whole`, unless only parts are compiled."""
    scopes = {each.position.scope for _, each in walk(root) if is_run(each)} - {None}
    has_parts = bool(whole and whole.is_supposed and scopes - {whole})
    marker = Marker(whole if has_parts else None)
    marker.mark(root, None if has_parts else whole)
    return marker.has_compiled


def within_heads(rows: Iterable[tuple[str, Line]], outer: str = "") -> list[Line]:
    lines = []
    for heads, group in itertools.groupby(rows, lambda each: each[0]):
        folded = fold_loops([line for _, line in group])
        lines += folded if heads == outer else [block((f"with {heads}",), folded)]
    return lines


def within_spans(rows: Iterable[Row]) -> Iterator[tuple[str, Line]]:
    """A span goes inside the contexts that all its lines share."""
    for span, group in itertools.groupby(rows, lambda each: each[0]):
        inside = [(heads, line) for _, heads, line in group]
        if not span:
            yield from inside
            continue
        after = [inside.pop()] if str(inside[-1][1][0]).startswith("del ") else []
        shared = inside[0][0] if len({heads for heads, _ in inside}) == 1 else ""
        yield shared, block((f"with {span.head}",), within_heads(inside, shared))
        yield from after
