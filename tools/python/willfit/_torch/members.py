"""The names of a model's weights and layers, and how one model refers to those inside it."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from .graph import Node, Role, Value, Weight
from .text import Constant, Line, Token, quoted, spell, unique

# `layer.to` is a method, whatever the layer has inside.
LAYER_METHODS = ("eval", "train", "to", "half", "bfloat16", "double")
# Children that have numbers for names go in a list.
NUMBERED = "layers"


def needed_children(node: Node) -> list[Node]:
    return [each for each in node.children.values() if each.is_needed()]


class Members:
    def __init__(self, root: Node, constants: Iterable[Weight], dims: Collection[str]) -> None:
        self.dims = dims
        self.names: dict[Value, str] = {}
        self.lists: dict[Node, str] = {}
        self.weights: dict[Node, list[Weight]] = {}
        # All that any instance of a class declares, since instances come to share one text.
        self.taken: dict[type, set[str]] = {}
        extras: dict[Node | None, list[Weight]] = {}
        for each in constants:
            extras.setdefault(each.value.owner, []).append(each)
        for node in root.descendants():
            if node.role is Role.MODEL:
                self.name_members(node, extras.get(node, []))

    def name_members(self, node: Node, constants: list[Weight]) -> None:
        taken: set[str] = set()

        def claim(name: str | None) -> str:
            taken.add(name := unique(name or "", taken, LAYER_METHODS, self.dims))
            return name

        self.weights[node] = list(node.weights.values())
        for weight in node.weights.values():
            self.names[weight.value] = claim(weight.value.name)
        for key, child in node.children.items():
            if not key.isdecimal():
                self.names[child.value] = claim(key)
        for name, cache in node.caches.items():
            self.names[cache] = claim(name)
        if any(key.isdecimal() for key in node.children):
            self.lists[node] = claim(NUMBERED)
        # The traces of the two modes each found the same constants.
        found: dict[Any, Weight] = {}
        for weight in constants:
            likeness = (weight.value.name, weight.tensor.shape, weight.tensor.dtype)
            first = found.setdefault(likeness, weight)
            if first is weight:
                self.names[weight.value] = claim(weight.value.name)
                self.weights[node].append(weight)
            elif first.only_in_training != weight.only_in_training:
                first.only_in_training = None
            self.names[weight.value] = self.names[first.value]
        self.taken.setdefault(type(node.module), set()).update(taken)

    def reserved(self, node: Node) -> set[str]:
        return {*self.taken[type(node.module)], *self.dims}

    def refer(self, scope: Node, value: Value) -> Line:
        node = value.owner
        assert node
        steps: list[Token] = []
        if value is not node.value:
            steps = [".", self.names.get(value, value.name or "")]
        while node is not scope:
            assert node.parent
            steps[:0] = self.step(node.parent, node)
            node = node.parent
        return tuple(steps[1:])

    def path(self, root: Node, value: Value) -> str:
        """As a selector names it."""
        return re.sub(r'\["?(.*?)"?]', r".\1", spell(self.refer(root, value)))

    def step(self, parent: Node, child: Node) -> Line:
        if parent.role is Role.DICT:
            return (f"[{quoted(child.key)}]",)
        if parent.role is Role.SEQUENTIAL:
            return ("[", Constant(str(needed_children(parent).index(child)), "index"), "]")
        if parent.role is Role.LIST:
            return ("[", Constant(str(list(parent.module._modules).index(child.key)), "index"), "]")
        if parent in self.lists and child.key.isdecimal():
            numbered = [key for key in parent.children if key.isdecimal()]
            return (
                ".",
                self.lists[parent],
                "[",
                Constant(str(numbered.index(child.key)), "index"),
                "]",
            )
        return (".", self.names.get(child.value, child.key))
