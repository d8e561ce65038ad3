"""Writes one run's record as the text of a step, with the models that it uses."""

import heapq
from collections.abc import Iterator, Sequence

from .._torch.body import BodyWriter, Register
from .._torch.compile_options import UNLIKE, setting_for
from .._torch.compiling import Scope
from .._torch.graph import Form, Kind, Statement, Value, values_in
from .._torch.members import Members
from .._torch.scopes import add_inputs, prune
from .._torch.spans import GRAPH_BREAK, Row, mark_spans
from .._torch.text import Line, joined
from .._torch.writer import Writer
from .folding import Item, fold_trips, moved_variables, written
from .loops import Loop, operation_of, shapes_of
from .recorder import ScriptRecorder
from .tracer import ScriptTracer
from .variables import Variables

# What all runs add to the set-up goes in its place.
FINDINGS = "\0"


class StepBody(BodyWriter):
    def __init__(self, tracer: ScriptTracer, members: Members, register: Register) -> None:
        super().__init__(tracer.recorder.root, members, register)
        self.tracer = tracer
        # That of the latest statement that touched memory.
        self.span: Scope | None = None
        self.reserved |= tracer.layers.names
        # Each stands where a trip of a loop begins, or where the last ends.
        self.marks: dict[Statement, Loop] = {}
        for loop in tracer.control.finished:
            for time in (*loop.starts, loop.end):
                self.marks[Statement(Form.FUNCTION, "", [], time=time)] = loop
        marks = sorted(self.marks, key=lambda each: each.time)
        statements = heapq.merge(self.frame.statements, marks, key=lambda each: each.time)
        self.frame.statements = list(statements)

    def gather(self, statements: list[Statement]) -> list[Statement]:
        return statements  # `Variables` makes the lists

    def set_up(self) -> Iterator[Line]:
        for statement in self.tracer.layers.set_up:
            yield self.expressions.statement(statement)[0]
        for name, statement in self.tracer.training.optimizers.items():
            line = self.expressions.statement(statement)[0]
            yield (f"{name} = ", *line, *self.expressions.comment(statement))
        yield (FINDINGS,)

    def lines(self, statements: list[Statement], deaths: list[list[Value]]) -> Iterator[Row]:
        statements = statements[:-1]  # a step has no output
        ends = {value: index for index, dying in enumerate(deaths) for value in dying}
        for index, statement in enumerate(statements):
            mentioned = (*values_in(statement.results), *self.variables_in(statement))
            ends |= {each: index for each in mentioned if each.kind is Kind.PLAIN}
        plain = [
            Statement(each.form, "", []) if each in self.loops else each for each in statements
        ]
        variables = Variables(plain, ends, self.tracer.recorder.holders, self.names, self.reserved)
        dying_at: list[list[Value]] = [[] for _ in deaths]
        for value, index in ends.items():
            dying_at[index].append(value)
        # For each loop that is open, its trips so far; the first entry is the step itself.
        stack: list[tuple[Loop | None, list[list[Item]]]] = [(None, [[]])]
        for statement, dying in zip(statements, dying_at, strict=False):
            if loop := self.marks.get(statement):
                self.span = None
                if stack[-1][0] is not loop:
                    stack.append((loop, []))
                if statement.time == loop.end:
                    trips = stack.pop()[1]
                    is_endless = self.is_endless(loop, trips, is_nested=len(stack) > 1)
                    stack[-1][1][-1] += fold_trips(trips, is_endless)
                else:
                    stack[-1][1].append([])
            stack[-1][1][-1] += self.items(statement, dying, variables)
        items = stack[0][1][0]
        while items and not items[-1].line:
            items.pop()
        moved = dict.fromkeys(moved_variables(items))
        starts = [(f"{name} = None",) for name in moved]
        starts += [(f"{name} = []",) for name in variables.lists]
        return ((None, "", line) for line in (*self.set_up(), *starts, *written(items, moved)))

    @staticmethod
    def is_endless(loop: Loop, trips: list[list[Item]], is_nested: bool) -> bool:
        if loop.trains:
            return loop.is_cut or loop.updates or loop.is_over_data or not is_nested
        # What follows may rely on the length of a list.
        collects = any(".append(" in str(each.line) for each in trips[-1])
        return (loop.is_cut or loop.is_over_data) and not collects

    def items(self, statement: Statement, dying: list[Value], variables: Variables) -> list[Item]:
        item = Item(heads=self.heads(statement.context), before=frozenset(variables.held))
        results, after = statement.results, []
        self.expressions.lists = {tuple(x): name for name, x in variables.lists.items() if x}
        if statement in self.loops:
            item.line = joined(self.loop_lines(statement, []), "\n")
        elif statement not in self.marks:
            is_kept = any(each in variables.stems for each in values_in(results))
            item.moves = list(variables.make_room(results, dying))
            item.line = self.expressions.statement(statement)[0]
            if is_kept:
                item.line = (*variables.assign(results), " = ", *item.line)
            item.line += self.expressions.comment(statement)
            item.likeness = (operation_of(statement), shapes_of(statement))
            after = list(variables.appended(results))
        before = [Item(GRAPH_BREAK, item.heads)] * statement.starts_graph
        items = [*before, item, *(Item(line, item.heads) for line in after)]
        sizes = {name for name, value in variables.held.items() if value.kind is Kind.PLAIN}
        last = items[-1]
        last.drops = [name for name in variables.drop(dying) if name not in sizes]
        for name, (value,) in list(self.holders.items()):  # those of loops over chunks
            if value in dying or value.kind is Kind.PLAIN:
                last.drops += [name] * (value.kind is Kind.TENSOR)
                del self.holders[name]
        last.after = frozenset((*variables.held, *self.holders))
        items += [Item(line, item.heads) for line in variables.shortened(dying)]
        if not statement.is_pure and statement not in self.marks:
            self.span = statement.span
        for each in items:
            each.span = self.span
        return items


def compile_setting(recorder: ScriptRecorder) -> str | None:
    """Marks what is compiled, and gives the value of `compile` if the marks do not say it all."""
    calls = recorder.compiling.calls
    if not calls:
        return None
    if not mark_spans(recorder.root):
        if recorder.compiles_optimizer:
            recorder.notes["the compiled step of the optimizer is counted as eager"] = None
        return None
    if len(set(calls)) > 1:
        recorder.notes[UNLIKE] = None
    setting = setting_for(calls, recorder.compiles_optimizer)
    return None if setting == "True" else setting


def step_text(tracer: ScriptTracer, dims: Sequence[str]) -> tuple[str, str | None]:
    """With the value of `compile`."""
    recorder, layers = tracer.recorder, tracer.layers
    layers.restore()
    prune(recorder.root, set())
    add_inputs(recorder.root)
    setting = compile_setting(recorder)
    members = Members(layers.root, recorder.constants, dims)
    writer = Writer(layers.root, members)
    writer.register(recorder.root, StepBody(tracer, members, writer.register).write())
    *models, step = writer.write([])
    return "\n\n".join([*models, "step" + step.removeprefix("model")]), setting
