"""Writes a loop's last trip as a `for`, whose variables let go of each tensor where Python did."""

import bisect
from collections.abc import Callable

from .expressions import Expressions
from .graph import Form, Frame, Kind, Statement, Value, values_in
from .loops import Loop, gather_loops
from .spans import GRAPH_BREAK, Row, within_spans
from .text import Line, block, joined


class LoopWriter:
    def __init__(self, loop: Loop, frame: Frame) -> None:
        self.loop = loop
        self.made = list(loop.twins.values())
        self.lists = {
            each: Value(Kind.TENSOR, frame, "items", death=each.death) for each in loop.collected()
        }
        self.survivors = [each for each in self.made if not self.dies_inside(each)]
        inner = {*self.made, *loop.twins}
        read = [value for each in loop.body for value in each.operands() if value not in inner]
        self.constant = [*loop.begin.operands(), *read]
        is_in_one_span = all(each.span is loop.begin.span for each in loop.body)
        self.span = loop.begin.span if is_in_one_span else None

    def dies_inside(self, value: Value) -> bool:
        return value.death is not None and value.death < self.loop.end.time

    def statement(self) -> Statement:
        """The loop, as the rest of its frame sees it."""
        begin = self.loop.begin
        operands = list(dict.fromkeys([*self.constant, *self.loop.initial.values()]))
        results = [*self.survivors, *self.lists.values()]
        return Statement(
            Form.LOOP, "", operands, {}, results, begin.time, begin.context, span=self.span
        )

    def lines(
        self, expressions: Expressions, names: dict[Value, Line], declare: Callable[[Value], Line]
    ) -> list[Line]:
        loop = self.loop
        for value in (*self.made, *self.lists.values()):
            declare(value)
        times = [each.time for each in loop.body]
        made_at = {
            value: at for at, each in enumerate(loop.body) for value in values_in(each.results)
        }
        before: list[Line] = [(*names[each], " = []") for each in self.lists.values()]
        top: list[Line] = []
        after: list[list[Line]] = [[] for _ in loop.body]

        def drop(value: Value) -> None:
            at = max(bisect.bisect_right(times, value.death or 0) - 1, 0)
            after[at].append((*names[value], " = None"))

        for old, new in loop.twins.items():
            names[old] = names[new]
            if old in self.lists:
                after[made_at[new]].append((*names[self.lists[old]], ".append(", *names[new], ")"))
            if self.dies_inside(new):
                drop(new)
            elif old in loop.initial or (old.kind is Kind.TENSOR and old not in self.lists):
                start = expressions.item(loop.initial.get(old))
                before.append((*names[new], " = ", *start))
                if old.kind is Kind.TENSOR and old.death == times[made_at[new]]:
                    continue  # the assignment drops it
                top.append((*declare(old), ", ", *names[new], " = ", *names[new], ", None"))
                if old.kind is Kind.TENSOR and self.dies_inside(old):
                    drop(old)
        read = {each for value in self.constant for each in expressions.variables(value)}
        for start_value in dict.fromkeys(loop.initial.values()):
            is_variable = len(names.get(start_value, ())) == 1 and start_value not in read
            if is_variable and self.dies_inside(start_value):
                before.append((*names[start_value], " = None"))
        rows: list[Row] = []
        for statement, following in zip(loop.body, after, strict=True):
            line = expressions.statement(statement)[0]
            if results := values_in(statement.results):
                comma = (",",) if len(results) == 1 and results[0] is not statement.results else ()
                line = (*joined(names[each] for each in results), *comma, " = ", *line)
            own = [
                *[GRAPH_BREAK] * statement.starts_graph,
                (*line, *expressions.comment(statement)),
            ]
            span = None if self.span else statement.span
            rows += [(span, "", each) for each in (*own, *following)]
        body = [*top, *(line for _, line in within_spans(rows))]
        bounds = joined(map(expressions.item, loop.begin.args))
        return [*before, block(("for ", *names[loop.index], " in range(", *bounds, ")"), body)]


def fold_trips(
    statements: list[Statement], frame: Frame
) -> tuple[list[Statement], dict[Statement, LoopWriter]]:
    folded: list[Statement] = []
    writers: dict[Statement, LoopWriter] = {}
    for each in gather_loops(statements):
        if isinstance(each, Loop):
            writer = LoopWriter(each, frame)
            folded.append(writer.statement())
            writers[folded[-1]] = writer
            continue
        for writer in writers.values():
            for first, whole in writer.lists.items():
                pair = [first, writer.loop.twins[first]]
                each.args = [whole if item == pair else item for item in each.args]
        folded.append(each)
    return folded, writers
