"""The script's modules, which become the step's layers as they come into use."""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from torch import nn

from .._torch.graph import Form, Kind, Node, Role, Statement, Value, Weight
from .._torch.text import STATEMENT_WORDS, unique
from .._torch.tree import Tree
from .._torch.weightless import uncompiled
from .places import variable_holding

COLLECTIONS = (Role.LIST, Role.DICT)


class Train(nn.Module):  # type: ignore[misc]
    """Stands for the script."""


def tensors_of(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()]


def is_lazy(module: Any) -> bool:
    return any(map(nn.parameter.is_lazy, tensors_of(module)))


def has_borrowed_weights(module: Any) -> bool:
    """As under `functional_call`. The module is then only a function of those tensors."""
    held = (each for part in module.modules() for each in part._parameters.values())
    return not all(each is None or isinstance(each, nn.Parameter) for each in held)


def modules_of(module: Any) -> list[Any]:
    return [each for each in module.modules() if uncompiled(each) is each]


def outline(module: Any) -> list[Any]:
    kinds = [type(each) for each in modules_of(module)]
    return [kinds, [(each.shape, each.dtype) for each in tensors_of(module)]]


def is_nameable(weight: Weight) -> bool:
    return bool(weight.value.owner and weight.value.owner.role is not Role.PART)


def parameters_in(node: Node) -> list[Weight]:
    weights = (weight for each in node.descendants() for weight in each.weights.values())
    return [each for each in weights if each.is_parameter]


def switch(target: Value, method: str, *args: Any) -> Statement:
    return Statement(Form.METHOD, method, [target, *args])


class Layers:
    def __init__(self, opened: Collection[str], dims: Iterable[str]) -> None:
        self.tree = Tree(Train(), opened)
        self.root = self.tree.root
        self.nodes = self.tree.nodes
        self.weights = self.tree.weights
        # Every module that is alive, in the order in which they were made.
        self.alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.names = {*dims, *STATEMENT_WORDS - {"model"}, "steps", "grad", "note", "doubt"}
        self.variables: dict[str, Node] = {}
        # Modules that took the place of one of the tree's. Their ids must not be reused.
        self.successors: list[Any] = []
        # What the statements so far have made of each layer's mode, and of each parameter.
        self.in_training: dict[Node, bool] = {}
        self.learns: dict[Weight, bool] = {}
        self.learnt_at_first: dict[Weight, bool] = {}
        self.set_up: list[Statement] = []
        self.on_adoption: Callable[[Any], None] = lambda _: None

    def claim(self, wanted: str) -> str:
        self.names.add(name := unique(wanted, self.names))
        return name

    def strangers(self) -> list[Any]:
        return [
            each
            for each in self.alive.values()
            if id(each) not in self.nodes and uncompiled(each) is each
        ]

    def outermost(self, module: Any) -> Any:
        parents = {
            id(uncompiled(child)): each
            for each in self.strangers()
            for child in vars(each).get("_modules", {}).values()
        }
        while id(module) in parents and not is_lazy(parents[id(module)]):
            module = parents.pop(id(module))
        return module

    def owner_of(self, tensor: Any) -> Any:
        for module in self.strangers():
            state = vars(module)
            held = (*state.get("_parameters", {}).values(), *state.get("_buffers", {}).values())
            if any(each is tensor for each in held):
                return module
        return None

    def node_of(self, module: Any) -> Node | None:
        """None for a new module without weights, which is only a function."""
        if id(module) not in self.nodes and tensors_of(module):
            self.adopt(self.outermost(module))
        return self.nodes.get(id(module))

    def weight_of(self, tensor: Any) -> Weight:
        if id(tensor) not in self.weights and (owner := self.owner_of(tensor)) is not None:
            self.node_of(owner)
        if id(tensor) not in self.weights:
            name = self.claim(variable_holding(tensor) or "weight")
            weight = Weight(Value(Kind.MEMBER, None, name, owner=self.root), tensor, True)
            self.root.weights[name] = self.weights[id(tensor)] = weight
            self.learns[weight] = self.learnt_at_first[weight] = tensor.requires_grad
            self.on_adoption(tensor)
        return self.weights[id(tensor)]

    def adopt_all(self) -> None:
        """A model takes memory even if it is never called, as an average of weights does."""
        for module in self.strangers():
            own = (*vars(module).get("_parameters", {}).values(),)
            is_new = [each is not None and id(each) not in self.weights for each in own]
            if any(is_new) and not is_lazy(module):
                self.node_of(module)

    def adopt(self, module: Any) -> None:
        variable = variable_holding(module)
        earlier = self.variables.get(variable or "")
        if (
            earlier
            and outline(earlier.module) == outline(module)
            and variable_holding(earlier.module) is None
        ):
            self.succeed(earlier.module, module)
        else:
            name = self.claim(variable or type(module).__name__.lstrip("_").lower())
            node = self.root.children[name] = self.tree.add(module, self.root, name)
            self.variables[variable or name] = node
            self.in_training |= dict.fromkeys(node.descendants(), True)
            for weight in parameters_in(node):
                self.learns[weight] = self.learnt_at_first[weight] = weight.tensor.requires_grad
            self.set_up += self.mode_changes(node)
        for tensor in tensors_of(module):
            self.on_adoption(tensor)

    def succeed(self, old: Any, new: Any) -> None:
        """As in `model = torch.load(path)`: the layer stays, with another module behind it."""
        self.successors += [old, new]
        for before, after in zip(tensors_of(old), tensors_of(new), strict=True):
            weight = self.weights[id(after)] = self.weights[id(before)]
            weight.tensor = after
        for before, after in zip(modules_of(old), modules_of(new), strict=True):
            node = self.nodes[id(after)] = self.nodes[id(before)]
            node.module = after

    def cover(self, tensors: Iterable[Any]) -> list[Value]:
        """The fewest layers and weights that hold just these parameters."""
        wanted = {self.weight_of(each) for each in tensors if not nn.parameter.is_lazy(each)}

        def parts(node: Node) -> Iterator[Value]:
            inside = parameters_in(node)
            chosen = [each for each in inside if each in wanted]
            is_whole = all(each in wanted or each.is_frozen for each in inside)
            is_atom = node.role is Role.BUILT_IN and not all(map(is_nameable, chosen))
            if chosen and node.parent and node.role not in COLLECTIONS and (is_whole or is_atom):
                yield node.value
            elif chosen:
                yield from (each.value for each in node.weights.values() if each in wanted)
                for child in node.children.values():
                    yield from parts(child)

        return list(parts(self.root))

    def set_mode(self, node: Node, is_training: bool) -> Statement:
        self.in_training |= dict.fromkeys(node.descendants(), is_training)
        return switch(node.value, "train" if is_training else "eval")

    def mode_changes(self, node: Node) -> Iterator[Statement]:
        if node.role is Role.PART or not node.is_needed():
            return
        is_layer = node.parent and node.role not in COLLECTIONS
        if is_layer and self.in_training[node] != node.module.training:
            yield self.set_mode(node, node.module.training)
        for child in node.children.values():
            yield from self.mode_changes(child)

    def freezing_changes(self, node: Node) -> Iterator[Statement]:
        inside = parameters_in(node)
        changed = [each for each in inside if self.learns[each] == each.is_frozen]
        if not changed:
            return
        states = {not each.is_frozen for each in inside}
        is_atom = node.role is Role.BUILT_IN and not all(map(is_nameable, changed))
        if node.parent and node.role not in COLLECTIONS and (len(states) == 1 or is_atom):
            self.learns |= {each: not each.is_frozen for each in inside}
            yield switch(node.value, "requires_grad_", max(states))
            return
        for weight in node.weights.values():
            if weight in changed:
                self.learns[weight] = not weight.is_frozen
                yield switch(weight.value, "requires_grad_", not weight.is_frozen)
        for child in node.children.values():
            yield from self.freezing_changes(child)

    def restore(self) -> None:
        """Declarations are written from the parameters, which must be as they were at first."""
        for weight, learns in self.learnt_at_first.items():
            weight.tensor.requires_grad_(learns)
