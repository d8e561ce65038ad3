"""The module's tree, in which each shared layer and each tied weight has one place."""

from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from .._errors import TraceError
from .compiling import Compilation
from .graph import Kind, Node, Role, Value, Weight
from .layers import NotBuiltIn, behaves_as, constructor
from .text import Line
from .weightless import uncompiled


class Tree:
    def __init__(self, module: Any, opened: Collection[str]) -> None:
        """The layers whose paths are in `opened` are traced into even if they are built in."""
        # The ids of the weights that keep their dtype when the module is traced in another.
        self.uncast: Collection[int] = ()
        self.opened = opened
        # With none, no graph break is looked for outside what is compiled.
        self.compilation: Compilation | None = None
        # The file and line of each loop whose trips differ, so that all are run.
        self.unrolled: set[tuple[str, int]] = set()
        self.nodes: dict[int, Node] = {}
        self.weights: dict[int, Weight] = {}
        self.outlines: dict[Line, list[Any]] = {}
        self.root = self.add(module, None, "")

    def add(self, module: Any, parent: Node | None, key: str) -> Node:
        node = self.nodes[id(module)] = Node(module, parent, key)
        if isinstance(module, torch.jit.ScriptModule):
            raise TraceError(
                f"`{node.path or 'the model'}` is TorchScript, which cannot be traced; "
                "give the module that it was made from"
            )
        node.role = self.role_of(node)
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is None:
                continue
            if id(tensor) in self.weights:
                node.ties[name] = self.weights[id(tensor)]
                continue
            weight = Weight(
                Value(Kind.MEMBER, None, name, owner=node), tensor, name in module._parameters
            )
            node.weights[name] = self.weights[id(tensor)] = weight
        for name, child in module._modules.items():
            if child is not None and id(uncompiled(child)) not in self.nodes:
                node.children[name] = self.add(uncompiled(child), node, name)
        return node

    def role_of(self, node: Node) -> Role:
        module = node.module
        if not node.parent or node.path in self.opened:
            return Role.MODEL
        if node.parent.role in (Role.BUILT_IN, Role.PART):
            return Role.PART
        if not module._parameters and not module._buffers:
            if behaves_as(module, nn.Sequential):
                return Role.SEQUENTIAL
            if behaves_as(module, nn.ModuleList):
                return Role.LIST
            if behaves_as(module, nn.ModuleDict):
                return Role.DICT
        try:
            node.constructor = constructor(module, self.outlines)
        except (NotBuiltIn, AttributeError):  # a part may have been replaced by anything
            return Role.MODEL
        is_partly_frozen = len({each.requires_grad for each in module.parameters()}) > 1
        can_freeze = not (is_partly_frozen and module._modules)
        return Role.BUILT_IN if can_freeze and self.can_tie(node) else Role.MODEL

    def can_tie(self, node: Node) -> bool:
        """The language ties a `weight` or a `bias`, in a model that can name both layers."""
        for name, tensor in (*node.module.named_parameters(), *node.module.named_buffers()):
            if first := self.weights.get(id(tensor)):
                assert first.value.owner
                if (
                    name not in ("weight", "bias")
                    or node.scope() not in first.value.owner.lineage()
                ):
                    return False
        return True
