"""Writing one statement's expression, with the statements that were inlined into it."""

from collections.abc import Callable, Iterator
from typing import Any

from .graph import Code, Form, Statement, Value
from .text import Constant, Line, joined, literal
from .vocabulary import Signature, vocabulary

PRECEDENCE = {
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 1),
    "|": 2,
    "^": 3,
    "&": 4,
    "<<": 5,
    ">>": 5,
    "+": 6,
    "-": 6,
    **dict.fromkeys(("*", "/", "//", "%", "@"), 7),
    "**": 9,
}
PREFIX, ATOM = 8, 10
IN_PLACE_METHODS = {
    "+=": "add_",
    "-=": "sub_",
    "*=": "mul_",
    "/=": "div_",
    "//=": "floor_divide_",
    "%=": "remainder_",
    "**=": "pow_",
    "&=": "bitwise_and_",
    "|=": "bitwise_or_",
    "^=": "bitwise_xor_",
}


class Expressions:
    def __init__(self, inlined: dict[Value, Statement], refer: Callable[[Value], Line]) -> None:
        self.inlined = inlined
        self.refer = refer
        # The inputs that are lists, by their items.
        self.lists: dict[tuple[Value, ...], str] = {}

    def variables(self, value: Value) -> Iterator[Value]:
        """Those that are read where the value is written."""
        if value not in self.inlined:
            yield value
            return
        for operand in self.inlined[value].operands():
            yield from self.variables(operand)

    def comment(self, statement: Statement) -> Line:
        inner = (self.inlined[each] for each in statement.operands() if each in self.inlined)
        place = statement.place or next((each.place for each in inner), "")
        return (f"  # at {place}",) if place else ()

    def item(self, item: Any, hint: str = "n", tightness: int = 0) -> Line:
        line, precedence = self.ranked(item, hint)
        return ("(", *line, ")") if precedence < tightness else line

    def ranked(self, item: Any, hint: str) -> tuple[Line, int]:
        if isinstance(item, Value):
            return (
                self.statement(self.inlined[item])
                if item in self.inlined
                else (self.refer(item), ATOM)
            )
        if isinstance(item, Code):
            return (item.text,), 0 if " " in item.text else ATOM
        if isinstance(item, (list, tuple)):
            if all(isinstance(each, Value) for each in item) and tuple(item) in self.lists:
                return (self.lists[tuple(item)],), ATOM
            parts = joined(self.item(each, hint) for each in item)
            if isinstance(item, list):
                return ("[", *parts, "]"), ATOM
            return ("(", *parts, ",)" if len(item) == 1 else ")"), ATOM
        if isinstance(item, slice):
            ends = [() if each is None else self.item(each) for each in (item.start, item.stop)]
            step = () if item.step is None else (":", *self.item(item.step, "step"))
            return (*ends[0], ":", *ends[1], *step), ATOM
        text = literal(item)
        assert text is not None
        is_fixed = item is None or item is Ellipsis
        return (text if is_fixed else Constant(text, hint),), PREFIX if text[0] == "-" else ATOM

    def arguments(self, args: list[Any], kwargs: dict[str, Any], hints: list[str]) -> Line:
        given = map(self.item, args, [*hints, *["size"] * len(args)])
        named = ((f"{name}=", *self.item(item, name)) for name, item in kwargs.items())
        return ("(", *joined([*given, *named]), ")")

    def statement(self, statement: Statement) -> tuple[Line, int]:
        form, name, args = statement.form, statement.name, statement.args
        if form is Form.FUNCTION:
            if name == "placeholder":  # its name stays in sight
                args = [Code(str(literal(args[0]))), *args[1:]]
            hints = vocabulary().functions.get(name.rpartition(".")[2], Signature()).positional
            return (name, *self.arguments(args, statement.kwargs, hints)), ATOM
        if form is Form.OUTPUT:
            return ("output ", *(joined(map(self.item, args)) or ("None",))), 0
        if form in (Form.OPERATOR, Form.GUARD):
            return self.operator(statement)
        first = self.item(args[0], tightness=ATOM)
        if form is Form.UPDATE and len(first) == 1 and not args[0].owner:
            return (*first, f" {name} ", *self.item(args[1])), 0
        if form is Form.ATTRIBUTE:
            return (*first, f".{name}"), ATOM
        if form is Form.SHAPE:
            return (*first, ".shape", *(("[", *self.item(args[1]), "]") if args[1:] else ())), ATOM
        if form in (Form.INDEX, Form.STORE):
            parts = args[1] if isinstance(args[1], tuple) and args[1] else [args[1]]
            line = (*first, "[", *joined(self.item(each, "index") for each in parts), "]")
            return (line, ATOM) if form is Form.INDEX else ((*line, " = ", *self.item(args[2])), 0)
        method = () if form is Form.LAYER else (f".{IN_PLACE_METHODS.get(name, name)}",)
        hints = vocabulary().methods.get(name, Signature()).positional[1:]
        return (*first, *method, *self.arguments(args[1:], statement.kwargs, hints)), ATOM

    def operator(self, statement: Statement) -> tuple[Line, int]:
        name, args = statement.name, statement.args
        if not name:
            return self.ranked(args[0], "n")
        if len(args) == 1:
            return (name, *self.item(args[0], tightness=PREFIX)), PREFIX
        rank = PRECEDENCE[name]
        hint = "scale" if name in "*/" and any(isinstance(each, float) for each in args) else "n"
        left = self.item(args[0], hint, rank + (name == "**" or rank == 1))
        line = (*left, f" {name} ", *self.item(args[1], hint, rank + 1))
        if doubt := statement.kwargs.get("doubt"):
            return ("if not ", *line, f" {{\ndoubt({literal(doubt)})\n}}"), 0
        if statement.form is Form.GUARD:
            return ("require ", *line, ', "the module was traced on this side of a branch"'), 0
        return line, rank
