"""Writes the models: one for each class, unless its instances have little in common."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._errors import TraceError
from .body import Body, BodyWriter
from .folding import fold_entries, fold_items
from .graph import Frame, Node, Role, Weight
from .members import LAYER_METHODS, Members, needed_children
from .merging import Case, Hyperparameters, Slot, align, choose_case, choose_lines, likeness
from .text import DTYPE_PROBE, DTYPES, STATEMENT_WORDS, Constant, Line, block, joined, spell, unique
from .vocabulary import vocabulary

# The share of an instance's lines that a model must have already, for the instance to join it.
LEAST_LIKENESS = 0.3
# A name that is no attribute, keyword argument or string.
BARE_NAME = re.compile(r'(?<![\w."])[A-Za-z_]\w*\b(?![="])')
# Parentheses that were put round a whole argument, in case it was an operand.
NEEDLESS_PARENTHESES = re.compile(r'(?:(?<=[(\[=])|(?<=, ))\(([^(),"]+ [^(),"]+)\)(?=[,)\]])')


@dataclass
class Model:
    nodes: list[Node] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)


def is_frozen(node: Node) -> bool:
    weights = [each for inner in node.descendants() for each in inner.weights.values()]
    return {each.is_frozen for each in weights if each.is_parameter} == {True}


class Writer:
    def __init__(self, root: Node, members: Members) -> None:
        self.root = root
        self.members = members
        # The different calls of each instance, in each case.
        self.bodies: dict[Node, dict[Case, list[Body]]] = {}
        self.constructors: dict[Node, Line] = {}
        self.model_names = {*vocabulary().layers, "ModuleList", "ModuleDict"}.union(
            *members.taken.values()
        )
        self.texts: list[str] = []

    def register(self, frame: Frame, body: Body, conditions: Case = ()) -> int:
        case = ("training" if frame.is_training else "True", *conditions)
        known = self.bodies.setdefault(frame.node, {}).setdefault(case, [])
        if body not in known:
            known.append(body)
        return known.index(body)

    def add_trace(self, root: Frame, *conditions: str) -> Body:
        """Each condition tells the trace from those added later that share the ones before it."""
        register = functools.partial(self.register, conditions=conditions)
        body = BodyWriter(root, self.members, register).write()
        register(root, body)
        return body

    def write(self, root_inputs: Sequence[str]) -> list[str]:
        """Inner models come first, since a layer's line depends on its model's hyperparameters."""
        self.model_names.add(
            root_name := unique(type(self.root.module).__name__.lstrip("_"), self.model_names)
        )
        waiting = [
            each for each in self.root.descendants() if each.role is Role.MODEL and each.is_needed()
        ][1:]
        while waiting:
            blocked = {outer for each in waiting for outer in each.lineage() if outer is not each}
            late = {type(each.module) for each in waiting if each in blocked}
            ready = [each for each in waiting if each not in blocked]
            chosen = type(
                next((each for each in ready if type(each.module) not in late), ready[0]).module
            )
            self.write_class([each for each in ready if type(each.module) is chosen])
            waiting = [each for each in waiting if each not in self.constructors]
        model = Model([self.root])
        align(model.slots, 0, self.lines_of(self.root))
        self.write_model(root_name, model, root_inputs)
        return self.texts

    def write_class(self, nodes: list[Node]) -> None:
        models: list[Model] = []
        for node in nodes:
            lines = self.lines_of(node)
            candidates = [
                each for each in models if (each.nodes[0] in self.bodies) == (node in self.bodies)
            ]
            model = max(candidates, key=lambda each: likeness(each.slots, lines), default=None)
            if not model or (len(lines) > 3 and likeness(model.slots, lines) < LEAST_LIKENESS):
                models.append(model := Model())
            align(model.slots, len(model.nodes), lines)
            model.nodes.append(node)
        for model in models:
            name = unique(
                type(nodes[0].module).__name__.lstrip("_"), self.model_names, STATEMENT_WORDS
            )
            self.model_names.add(name)
            self.write_model(name, model, list(self.inputs_of(model.nodes)))

    def write_model(self, name: str, model: Model, inputs: Sequence[str]) -> None:
        code = [token for slot in model.slots for line in slot.lines.values() for token in line]
        words = BARE_NAME.findall(
            " ".join([*inputs, *{each for each in code if isinstance(each, str)}])
        )
        taken = {*words, *STATEMENT_WORDS, *LAYER_METHODS, *self.members.reserved(model.nodes[0])}
        hyperparameters = Hyperparameters([each.module for each in model.nodes], taken)
        lines = [*inputs, *map(spell, hyperparameters.write(model.slots))]
        if any(f"{DTYPE_PROBE}.dtype" in each for each in lines):
            earlier = sum(each.startswith(("input ", "keep_in_f32(")) for each in inputs)
            lines.insert(earlier, f"buffer {DTYPE_PROBE}: [0]")
        text = "\n".join([f"model {name}{hyperparameters.signature()} {{", *lines, "}"])
        self.texts.append(NEEDLESS_PARENTHESES.sub(r"\1", text))
        for index, node in enumerate(model.nodes):
            self.constructors[node] = (f"{name}(", *hyperparameters.arguments(index), ")")

    def inputs_of(self, nodes: list[Node]) -> Iterator[str]:
        modes = [calls for node in nodes for calls in self.bodies.get(node, {}).values()]
        bodies = [dict(body.inputs) for calls in modes for body in calls]
        places = {
            name: place for body in bodies for name, place in body.items() if place is not None
        }
        names = dict.fromkeys(
            [*sorted(places, key=places.__getitem__), *(name for body in bodies for name in body)]
        )
        for name in names:
            yield f"input {name}" + ("" if all(name in body for body in bodies) else " = None")
        if any(len(calls) > 1 for calls in modes):
            yield "input call = 0  # which of the layer's unlike calls this is"

    def lines_of(self, node: Node) -> list[Line]:
        modes = {}
        for case, calls in self.bodies.get(node, {}).items():
            modes[case] = calls[0].lines
            for number, body in enumerate(calls[1:], 1):
                modes[case] = choose_lines(f"call == {number}", body.lines, modes[case])
        return [*self.declarations(node), *(choose_case(modes) if modes else [("output None",)])]

    def declarations(self, node: Node) -> Iterator[Line]:
        members = self.members
        for weight in members.weights[node]:
            keyword = "param" if weight.is_parameter else "buffer"
            line = (f"{keyword} {members.names[weight.value]}: ", *self.type_of(weight))
            if weight.only_in_training is None:
                yield line
            else:
                yield block(
                    ("if training" if weight.only_in_training else "if not training",), [line]
                )
        for cache in node.caches.values():
            yield (f"cache {members.names[cache]}",)
        for child in needed_children(node):
            if child.value in members.names:
                yield (f"layer {members.names[child.value]} = ", *self.layer(child))
        if node in members.lists:
            numbered = [each for key, each in node.children.items() if key.isdecimal()]
            yield (
                f"layer {members.lists[node]} = ",
                *fold_items(list(map(self.item, numbered)), True),
            )
        inside = [
            each for each in node.descendants() if each is not node and each.role is Role.BUILT_IN
        ]
        layers = [each for each in inside if each.scope() is node]
        for layer in layers:
            for name, weight in layer.ties.items():
                yield (
                    *members.refer(node, layer.value),
                    f".{name} = ",
                    *members.refer(node, weight.value),
                )
        for owner in (node, *layers):
            if owner is self.root or not self.is_frozen_whole(owner):
                for weight in owner.weights.values():
                    if weight.is_frozen and weight.tensor.is_floating_point():
                        yield (*members.refer(node, weight.value), ".requires_grad_(False)")

    def is_frozen_whole(self, node: Node) -> bool:
        """Whether the layer, or one around it, is written with `requires_grad_(False)`."""
        layers = (
            each
            for each in node.lineage()
            if each.parent and each.role not in (Role.LIST, Role.DICT)
        )
        return any(map(is_frozen, layers))

    def type_of(self, weight: Weight) -> Line:
        if weight.tensor.dtype not in DTYPES:
            raise TraceError(
                f"`{weight.value.name}` has the unsupported dtype `{weight.tensor.dtype}`"
            )
        sizes = joined((Constant(str(each), "size"),) for each in weight.tensor.shape)
        return (f"{DTYPES[weight.tensor.dtype]}[", *sizes, "]")

    def item(self, node: Node | None) -> Line:
        return self.layer(node) if node and node.is_needed() else ("None",)

    def layer(self, node: Node) -> Line:
        assert node.parent
        if node.role is Role.LIST:
            return fold_items(
                [self.item(node.children.get(key)) for key in node.module._modules], True
            )
        if node.role is Role.DICT:
            return self.named(needed_children(node))
        if node.role is Role.SEQUENTIAL:
            stages = needed_children(node)
            is_numbered = all(each.key == str(index) for index, each in enumerate(stages))
            if any(each.role in (Role.LIST, Role.DICT) for each in stages):  # it only holds them
                return ("[", *joined(map(self.layer, stages)), "]")
            inner = (
                fold_items(list(map(self.layer, stages)), False)
                if is_numbered
                else self.named(stages)
            )
            line: Line = ("Sequential(", *inner, ")")
        else:
            line = node.constructor if node.role is Role.BUILT_IN else self.constructors[node]
        if str(line[0]).rstrip("(") in self.members.reserved(node.scope()):
            line = ("nn.", *line)  # as in `layer LayerNorm = nn.LayerNorm(768)`
        if is_frozen(node) and not self.is_frozen_whole(node.parent):
            line += (".requires_grad_(False)",)
        outer = (
            each
            for each in node.parent.lineage()
            if each.parent and each.role not in (Role.LIST, Role.DICT)
        )
        if node.stays_in_eval and not any(each.stays_in_eval for each in outer):
            line += (".eval()",)
        return line

    def named(self, nodes: list[Node]) -> Line:
        return fold_entries({each.key: self.layer(each) for each in nodes})
