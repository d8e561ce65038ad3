"""Turns one call into lines, with variables that let go of each tensor where Python did."""

import bisect
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .expressions import Expressions
from .graph import Context, Form, Frame, Kind, Statement, Value, flatten, values_in
from .lists import gather_lists, index_pieces
from .loop_text import LoopWriter, fold_trips
from .members import Members, needed_children
from .spans import GRAPH_BREAK, Row, within_heads, within_spans
from .text import STATEMENT_WORDS, Constant, Line, joined, unique

# More operators than this on one line are hard to read.
LONGEST_CHAIN = 5
# Built-ins that some bodies call or read, which a variable would hide.
CALLED_WORDS = {"min", "max", "past", "generating", "serving", "routed", "note", "doubt"}
PLACEHOLDER_NOTE = (
    "# TODO: write this computation; until then its weights and temporaries are left out"
)


@dataclass
class Body:
    # The name of each of the frame's inputs, and its place in the signature of `forward`.
    inputs: list[tuple[str, int | None]]
    lines: list[Line]


# Takes note of a callee's body, and says which of that instance's different calls it is.
Register = Callable[[Frame, Body], int]


class BodyWriter:
    def __init__(self, frame: Frame, members: Members, register: Register) -> None:
        self.frame = frame
        self.members = members
        self.register = register
        self.reserved = members.reserved(frame.node) | STATEMENT_WORDS | CALLED_WORDS
        self.inlined: dict[Value, Statement] = {}
        self.expressions = Expressions(self.inlined, self.refer)
        self.names: dict[Value, Line] = {}
        # The values that each variable holds at present.
        self.holders: dict[str, list[Value]] = {}
        self.uses: Counter[Value] = Counter()
        self.loops: dict[Statement, LoopWriter] = {}

    def write(self) -> Body:
        frame = self.frame
        for statement in flatten(frame.statements):
            if statement.callee:
                self.complete_call(statement, statement.callee)
        output = Statement(Form.OUTPUT, "", list(frame.outputs), time=sys.maxsize)
        for statement in (*flatten(frame.statements), output):
            self.uses.update(statement.operands())
        statements, self.loops = fold_trips([*self.close_stages(frame.statements), output], frame)
        statements = self.gather(statements)
        self.uses = Counter(value for each in statements for value in each.operands())
        statements = self.inline_sizes(list(self.split_shapes(statements)))
        index_pieces(statements, self.inlined)
        statements, deaths = self.inline_tensors(statements, self.deaths_after(statements))
        inputs = [
            (self.declare_input(each.name, each.value), each.position) for each in frame.inputs
        ]
        return Body(inputs, within_heads(within_spans(self.lines(statements, deaths))))

    def gather(self, statements: list[Statement]) -> list[Statement]:
        return gather_lists(statements, self.frame)

    def complete_call(self, call: Statement, callee: Frame) -> None:
        body = BodyWriter(callee, self.members, self.register).write()
        for (name, position), given in zip(body.inputs, callee.inputs, strict=True):
            if position == len(call.args) - 1:
                call.args.append(given.value)
            else:
                call.kwargs[name] = given.value
        if number := self.register(callee, body):
            call.kwargs["call"] = number
        if len(call.results) < 2:
            call.results = call.results[0] if call.results else None

    def close_stages(self, statements: list[Statement]) -> list[Statement]:
        """A `Sequential` is one call again if each stage took just what the one before it gave."""
        closed = []
        for statement in statements:
            if statement.form is not Form.STAGES:
                closed.append(statement)
                continue
            stages = self.close_stages(statement.stages)
            layers = [each.value for each in needed_children(statement.args[0].owner)]
            is_chain = (
                [each.args[0] for each in stages] == layers != []
                and all(len(each.args) == 2 and not each.kwargs for each in stages)
                and all(each.span is stages[0].span and not each.starts_graph for each in stages)
                and all(a.results == b.args[1] for a, b in itertools.pairwise(stages))
                and all(
                    self.uses[value] == 1
                    for each in stages[:-1]
                    for value in values_in(each.results)
                )
                and self.frame.node in statement.args[0].owner.lineage()
            )
            if is_chain:
                statement.form, statement.results = Form.LAYER, stages[-1].results
                statement.args.append(stages[0].args[1])
                statement.span = stages[0].span
            closed += [statement] if is_chain else stages
        return closed

    def split_shapes(self, statements: list[Statement]) -> Iterator[Statement]:
        """A shape that Python did not unpack into variables is read an axis at a time."""
        for statement in statements:
            sizes = statement.results
            if (
                statement.form is not Form.SHAPE
                or isinstance(sizes, Value)
                or all(each.name for each in sizes)
            ):
                yield statement
                continue
            tensor = statement.args[0]
            self.uses[tensor] -= 1
            for axis, size in enumerate(sizes):
                if self.uses[size]:
                    self.uses[tensor] += 1
                    size.name = None
                    yield Statement(
                        Form.SHAPE,
                        "",
                        [tensor, axis],
                        {},
                        size,
                        statement.time,
                        statement.context,
                        True,
                    )

    def variables_in(self, statement: Statement) -> Iterator[Value]:
        for value in statement.operands():
            yield from self.expressions.variables(value)

    def inline_sizes(self, statements: list[Statement]) -> list[Statement]:
        last_use: dict[Value, int] = {}
        for statement in reversed(statements):
            value, time = statement.results, statement.time
            is_read = statement.form in (Form.SHAPE, Form.ATTRIBUTE)
            if (
                statement.is_pure
                and isinstance(value, Value)
                and not value.name
                and (is_read or self.uses[value] == 1)
            ):
                tensors = [each for each in statement.operands() if each.frame is self.frame]
                if all(each.death is None or each.death >= last_use[value] for each in tensors):
                    self.inlined[value], time = statement, last_use[value]
            for operand in statement.operands():
                last_use[operand] = max(time, last_use.get(operand, 0))
        moved = set(self.inlined.values())
        return [each for each in statements if each not in moved]

    def deaths_after(self, statements: list[Statement]) -> list[list[Value]]:
        times = [each.time for each in statements]
        deaths: list[list[Value]] = [[] for _ in statements]
        last_mention = {
            value: index
            for index, each in enumerate(statements)
            for value in (*self.variables_in(each), *values_in(each.results))
        }
        for statement in statements:
            for value in values_in(statement.results):
                if value.death is not None:
                    index = bisect.bisect_right(times, value.death) - 1
                    # What was only recorded, not run, does not hold a tensor up.
                    while statements[index].is_pure and index > last_mention[value]:
                        index -= 1
                    deaths[index].append(value)
        return deaths

    def inline_tensors(
        self, statements: list[Statement], deaths: list[list[Value]]
    ) -> tuple[list[Statement], list[list[Value]]]:
        """A temporary joins the statement that uses it, if no order and no lifetime changes."""
        done: list[tuple[Statement, list[Value], int]] = []
        for statement, dying in zip(statements, deaths, strict=True):
            is_output = statement.form is Form.OUTPUT
            if is_output and done:  # returning drops the variables
                done[-1][1].clear()
                statement.context, statement.span = done[-1][0].context, done[-1][0].span
            writes_first = statement.form in (Form.UPDATE, Form.STORE)
            length = 0 if is_output else 1
            for value in reversed(
                values_in(statement.args[-1]) if writes_first else statement.operands()
            ):
                if not done or done[-1][0].results is not value:
                    continue
                if statement.is_pure or statement in self.loops or statement.starts_graph:
                    continue
                maker, between, size = done[-1]
                is_temporary = is_output or (value in dying and not value.name)
                is_alone = self.uses[value] == 1 and not between and maker.name != "placeholder"
                if (
                    is_temporary
                    and is_alone
                    and (maker.context, maker.span) == (statement.context, statement.span)
                    and length + size <= LONGEST_CHAIN
                ):
                    self.inlined[value] = done.pop()[0]
                    dying[:] = [each for each in dying if each is not value]
                    length += size
                    statement.starts_graph = maker.starts_graph
            done.append((statement, dying, length))
        return [each[0] for each in done], [each[1] for each in done]

    def refer(self, value: Value) -> Line:
        return self.names.get(value) or self.members.refer(self.frame.node, value)

    def declare_input(self, wanted: str, given: Any) -> str:
        name = unique("x" if wanted == "input" else wanted, self.reserved, self.holders)
        self.holders[name] = values_in(given)
        if isinstance(given, Value):
            self.names.setdefault(given, (name,))
            return name
        self.expressions.lists[tuple(given)] = name
        for index, value in enumerate(given):
            self.names.setdefault(value, (name, "[", Constant(str(index), "index"), "]"))
        return name

    def lines(self, statements: list[Statement], deaths: list[list[Value]]) -> Iterator[Row]:
        """Each line, with the contexts that it is in."""
        last_use = {
            value: index
            for index, each in enumerate(statements)
            for value in self.variables_in(each)
        }
        span, heads = None, ""
        previous: Line = ()
        for index, (statement, dying) in enumerate(zip(statements, deaths, strict=True)):
            if not statement.is_pure:
                span, heads = statement.span, self.heads(statement.context)
            if statement.starts_graph:
                yield span, heads, GRAPH_BREAK
            if statement in self.loops:
                yield from ((span, heads, line) for line in self.loop_lines(statement, dying))
                continue
            line = self.expressions.statement(statement)[0]
            # These may be overwritten: Python dropped them, or something else holds them.
            spent = [
                name
                for name, values in self.holders.items()
                if all(
                    each in dying
                    or (
                        last_use.get(each, 0) <= index
                        and (each.death is None or each.frame is not self.frame)
                    )
                    for each in values
                )
            ]
            released = [name for name in spent if self.holders.pop(name)[0] in dying]
            results = statement.results
            if isinstance(results, Value) and results in dying:
                dying.remove(results)
            elif values_in(results):
                line = (*self.targets(results, released), " = ", *line)
            if statement.name == "placeholder":
                line = (f"{PLACEHOLDER_NOTE}\n", *line)
            if statement.form is not Form.GUARD or line != previous:
                yield span, heads, (*line, *self.expressions.comment(statement))
            previous = line
            unused = [name for name, values in self.holders.items() if values[0] in dying]
            if dropped := [name for name in released if name not in self.holders] + unused:
                yield span, heads, (f"del {', '.join(dropped)}",)
            for name in unused:
                del self.holders[name]

    def loop_lines(self, statement: Statement, dying: list[Value]) -> list[Line]:
        outer = set(self.holders)
        writer = self.loops[statement]
        lines = writer.lines(self.expressions, self.names, lambda each: self.targets(each, []))
        dropped = [name for name, values in self.holders.items() if values[0] in dying]
        for name, values in list(self.holders.items()):
            if name in dropped or not (name in outer or values[0] in statement.results):
                del self.holders[name]
        return lines + [(f"del {', '.join(dropped)}",)] * bool(dropped)

    def targets(self, results: Any, released: list[str], is_nested: bool = False) -> Line:
        if isinstance(results, (list, tuple)):
            line = joined(self.targets(each, released, True) for each in results)
            line += (",",) * (len(results) == 1)
            return ("(", *line, ")") if is_nested else line
        value = results or Value(Kind.PLAIN, name="unused")
        wanted = "unused" if value.name == "_" else value.name
        free = [each for each in released if each not in self.holders]
        if (
            value.kind is Kind.TENSOR
            and free
            and (not wanted or wanted in self.holders or wanted in self.reserved)
        ):
            name = free[0]
        else:
            name = unique(
                wanted or ("y" if value.kind is Kind.TENSOR else "size"),
                self.reserved,
                self.holders,
            )
        self.holders[name] = [value]
        self.names[value] = (name,)
        return (name,)

    def heads(self, context: Context) -> str:
        outer, heads = self.frame.context, []
        if context.has_grad != outer.has_grad:
            heads.append("enable_grad()" if context.has_grad else "no_grad()")
        if context.autocast and context.autocast != outer.autocast:
            heads.append(context.autocast)
        return ", ".join(heads)
