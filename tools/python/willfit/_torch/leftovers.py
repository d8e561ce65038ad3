"""Tensors that outlive the root's call without being its outputs: caches and stored attributes.

Each goes into the list `kept`, in the deepest call that makes it. One that the module stores is
also there from the step before, until it is replaced; the list `earlier` stands for those.
"""

import sys
from collections import Counter
from typing import Any

from .graph import Code, Form, Frame, Kind, Statement, Value, values_in, walk
from .loops import END


def withdraw(result: Value) -> None:
    """Takes a value out of a call's results."""
    call = result.maker
    assert call and call.callee
    index = call.results.index(result)
    del call.results[index], call.callee.outputs[index]


def count_uses(root: Frame) -> Counter[Value]:
    uses = Counter(root.outputs)
    for _, statement in walk(root):
        uses.update(statement.operands())
        if statement.callee:
            uses.update(values_in([each.value for each in statement.callee.inputs]))
    return uses


def sink(value: Value, uses: Counter[Value]) -> Value:
    """Takes the value out of the results of each call whose caller has no use for it."""
    while value.maker and value.maker.callee and value.origin and not uses[value]:
        if value.origin.frame is not value.maker.callee:
            break
        withdraw(value)
        value = value.origin
    return value


def insert_after(statements: list[Statement], anchor: Statement, added: Statement) -> bool:
    if anchor in statements:
        statements.insert(statements.index(anchor) + 1, added)
        return True
    return any(insert_after(each.stages, anchor, added) for each in statements)


def anchor_for(frame: Frame, maker: Statement) -> Statement:
    """Only the last trip's tensor outlives a loop, so it is dealt with after the loop's end."""
    later = (each for each in frame.statements if each.form is Form.TRIP and each.time > maker.time)
    mark = next(later, None)
    return mark if mark and mark.name == END else maker


def time_made(value: Value) -> int:
    while value.origin:
        value = value.origin
    return value.maker.time if value.maker else 0


def recast_weight(value: Value) -> Value | None:
    """The weight, after a line like `self.table = self.table.to(x.dtype)` that keeps no more."""
    while value.origin:
        value = value.origin
    maker = value.maker
    source: Value | None = maker.args[0] if maker and maker.name == "to" else None
    return source if source and source.kind is Kind.MEMBER else None


def method(name: str, args: list[Any], beside: Statement) -> Statement:
    return Statement(Form.METHOD, name, args, time=beside.time, context=beside.context)


class Leftovers:
    def __init__(self, root: Frame, alive: list[Value], stored: list[Value]) -> None:
        """`stored` are those of `alive` that stay once the result is dropped."""
        self.root = root
        self.values = [each for each in alive if each not in root.outputs or each in stored]
        self.stored = sorted(stored, key=time_made)
        self.earlier = Value(Kind.PLAIN, root, "earlier")
        # These are added now, so that their shapes are generalized with all others.
        start: list[Statement] = [self.new_list(self.earlier)] if stored else []
        for time, value in enumerate(self.stored, -len(stored)):
            old = Value(Kind.TENSOR, root, seen=value.seen, death=time)
            shape, dtype = list(value.seen.shape), {"dtype": value.seen.dtype}
            start.append(Statement(Form.FUNCTION, "torch.empty", [shape], dtype, old, time))
            start.append(method("append", [self.earlier, old], start[-1]))
        root.statements[:0] = start

    @staticmethod
    def new_list(value: Value) -> Statement:
        return Statement(Form.OPERATOR, "", [Code("[]")], {}, value, -sys.maxsize, is_pure=True)

    def keep(self) -> None:
        root = self.root
        if not self.values:
            return
        kept = Value(Kind.PLAIN, root, "kept")
        uses = count_uses(root)
        for outermost in self.values:
            value = sink(outermost, uses)
            if value.frame and value.maker:
                maker = anchor_for(value.frame, value.maker)
                if outermost in self.stored:
                    pop = method("pop", [self.earlier, Code("0")], maker)
                    insert_after(value.frame.statements, maker, pop)
                insert_after(value.frame.statements, maker, method("append", [kept, value], maker))
        root.statements.insert(0, self.new_list(kept))
        if not root.is_training:  # where an output would get a loss
            root.outputs.append(kept)
