"""Rewrites the user's code as it is loaded, so that `Control` sees its loops and conditions.

`for x in xs` becomes `with control.loop(n): for x in control.over(xs)`, and `if test` becomes
`if control.branch(n, test)`, where `n` is the index of a `Site`. No file is changed.
"""

import ast
import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType

CONTROL = "__willfit__"
TRAINS = re.compile(r"backward|step|.*(train|learn|optimi[sz]e|update_model).*")
# Calls that take no memory on the GPU.
HARMLESS = re.compile(
    r"(print|log|save|write|warn|info|debug|error|exit|format|add_scalar|set_postfix|set_desc)\w*"
    r"|\w*(Error|Exception|checkpoint)|item|state_dict|join|len|str|int|float|min|max|abs|round"
    r"|time|exp|cos|sqrt|flush|close|open|makedirs|copyfile|display|dump|get|keys|items"
)
RANDOM = {"random", "rand", "uniform", "random_sample"}
ORDERS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}


@dataclass(eq=False)
class Site:
    path: str
    line: int
    # Of a loop: its text looks like training.
    means_to_train: bool = False
    # Of a condition: the outcomes after which memory may be taken, and those that were seen.
    costly: set[bool] = field(default_factory=set)
    seen: set[bool] = field(default_factory=set)
    tosses: int = 0


def inside(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    return [each for node in nodes for each in ast.walk(node)]


def called(nodes: Iterable[ast.AST]) -> list[str]:
    functions = [each.func for each in inside(nodes) if isinstance(each, ast.Call)]
    return [getattr(each, "attr", getattr(each, "id", "")) for each in functions]


def is_costly(block: list[ast.stmt], other: list[ast.stmt]) -> bool:
    skips_the_rest = bool(other) and isinstance(other[-1], ast.Continue)
    return skips_the_rest or not all(map(HARMLESS.fullmatch, called(block)))


def call(method: str, beside: ast.AST, *args: ast.expr | int | str) -> ast.expr:
    function = ast.Attribute(ast.Name(CONTROL, ast.Load()), method, ast.Load())
    given = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]
    return ast.copy_location(ast.Call(function, given, []), beside)


def branch(test: ast.expr, number: int) -> ast.expr:
    return call("branch", test, number, call("asking", test), test)


def is_remainder(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


class Instrumenter(ast.NodeTransformer):
    def __init__(self, path: str, sites: list[Site]) -> None:
        self.path = path
        self.sites = sites

    def add(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def watched(self, node: ast.For | ast.While, means_to_train: bool) -> ast.stmt:
        number = self.add(Site(self.path, node.lineno, means_to_train))
        return ast.copy_location(ast.With([ast.withitem(call("loop", node, number))], [node]), node)

    @staticmethod
    def is_suspended(node: ast.AST) -> bool:
        """Such a loop's trips are not nested in those of the others."""
        pauses = (ast.Yield, ast.YieldFrom, ast.Await)
        return any(isinstance(each, pauses) for each in ast.walk(node))

    def chunked(self, node: ast.expr, collects: bool) -> ast.expr:
        is_range = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "range"
        if isinstance(node, ast.Call) and is_range and len(node.args) == 3:
            number = self.add(Site(self.path, node.lineno))
            return call("chunks", node, number, collects, node.func, *node.args)
        return node

    def visit_For(self, node: ast.For) -> ast.stmt:
        names = called(node.body)
        self.generic_visit(node)
        if self.is_suspended(node):
            return node
        means_to_train = any(map(TRAINS.fullmatch, names))
        if not means_to_train and called([node.iter])[:1] == ["split"]:
            return node  # the tracer keeps a loop over a tensor's pieces as a loop
        if not means_to_train:
            node.iter = self.chunked(node.iter, "append" in names)
        node.iter = call("over", node.iter, node.iter)
        return self.watched(node, means_to_train)

    def visit_While(self, node: ast.While) -> ast.stmt:
        names = called(node.body)
        self.generic_visit(node)
        if self.is_suspended(node):
            return node
        number = self.add(Site(self.path, node.lineno, costly={True}))
        test = ast.BoolOp(ast.And(), [call("again", node.test), branch(node.test, number)])
        node.test = ast.copy_location(test, node.test)
        return self.watched(node, any(map(TRAINS.fullmatch, names)))

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        self.generic_visit(node)
        if len(node.generators) == 1:
            node.generators[0].iter = self.chunked(node.generators[0].iter, True)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if getattr(node.func, "id", "") in ("min", "max") and node.args[1:] and not node.keywords:
            return call("extreme", node, node.func, *node.args)
        return node

    def visit_If(self, node: ast.If) -> ast.stmt:
        sides = {True: (node.body, node.orelse), False: (node.orelse, node.body)}
        costly = {outcome for outcome, blocks in sides.items() if is_costly(*blocks)}
        if RANDOM & {*called([node.test])} and isinstance(node.body[-1], ast.Return):
            costly.add(False)
        self.generic_visit(node)
        number = self.add(Site(self.path, node.lineno, costly=costly))
        node.test = branch(self.counted(node.test, number), number)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if RANDOM & {*called([node.test])}:
            number = self.add(Site(self.path, node.lineno, costly={True, False}))
            node.test = self.counted(node.test, number)
        return node

    def counted(self, test: ast.expr, number: int) -> ast.expr:
        """Hands over the comparisons that may be of a counter."""
        key = f"{test.lineno}:{test.col_offset}"
        if isinstance(test, ast.BoolOp):
            test.values = [self.counted(each, number) for each in test.values]
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self.counted(test.operand, number)
        elif isinstance(test, ast.BinOp) and is_remainder(test):
            return call("remainder", test, number, key, test.left, test.right, 0)
        elif isinstance(test, ast.Compare) and len(test.ops) == 1:
            left, right, kind = test.left, test.comparators[0], type(test.ops[0])
            if RANDOM & {*called([test])}:
                return call("toss", test, number, test)
            if isinstance(left, ast.BinOp) and is_remainder(left):
                if kind in (ast.Eq, ast.NotEq) and not called([right]):
                    operands = (left.left, left.right, copy.deepcopy(right))
                    test.left = call("remainder", left, number, key, *operands)
            elif kind in ORDERS:
                return call("compare", test, number, key, ORDERS[kind], left, right)
        return test


def compile_instrumented(source: bytes, path: str, sites: list[Site]) -> CodeType:
    tree = Instrumenter(path, sites).visit(ast.parse(source, path))
    code: CodeType = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    return code
