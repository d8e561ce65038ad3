"""Backward passes, optimizers and clipping, as a step's statements."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .._torch.graph import Code, Form, Statement, Value
from .._torch.text import literal
from .._torch.vocabulary import vocabulary
from .._torch.weightless import meta_like
from .guesses import filled_like
from .host import Host
from .places import variable_holding

# The packages whose optimizers the language's are named after.
KNOWN_SOURCES = ("torch.optim.", "bitsandbytes.")
BENCHMARK = "cudnn_benchmark = True"
# Schedulers change it, and it has no bearing on memory.
RATE = "lr"
# Beside its history it has a direction, two gradients and two differences; a line search as many.
LBFGS_VECTORS = 5


def listed(item: Any) -> list[Any]:
    return [item] if isinstance(item, torch.Tensor) else list(item)


def lone(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def parameters_of(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def stock_name(optimizer: Any) -> str | None:
    kind = next(each for each in type(optimizer).__mro__ if "step" in vars(each))
    names = (each.__name__ for each in type(optimizer).__mro__)
    name = next((each for each in names if each in vocabulary().layers), None)
    return name if kind.__module__.startswith(KNOWN_SOURCES) else None


def options_of(optimizer: Any, name: str) -> dict[str, Any]:
    """Where groups differ, an option that any has turned on is on."""
    options = {}
    for key, default in vocabulary().layers[name].defaults.items():
        values = [group.get(key) for group in optimizer.param_groups]
        value = next(filter(None, values), values[0]) if key != RATE else None
        is_given = (value is not None and default != "None") or isinstance(value, bool)
        if is_given and literal(value) not in (None, default):
            options[key] = value
    return options


class Training:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.recorder = host.recorder
        self.layers = host.recorder.layers
        self.has_refrozen = False
        self.last_backward = 0
        # Each optimizer's variable, and the call that makes it.
        self.optimizers: dict[str, Statement] = {}
        self.dropped: list[Any] = []
        self.before_backward: Callable[[], None] = lambda: None
        self.recorder.flush = self.flush

    def backward(
        self,
        roots: Any,
        gradient: Any = None,
        grad_tensors: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        recorder = self.recorder
        self.before_backward()
        self.layers.adopt_all()
        self.host.measure()
        if torch.backends.cudnn.benchmark:
            recorder.settings[BENCHMARK] = None
        roots = listed(roots)
        given = gradient if grad_tensors is None else grad_tensors
        gradients = [None] * len(roots) if given is None else listed(given)
        for index, (root, seed) in enumerate(zip(roots, gradients, strict=True)):
            options = {
                "gradient": recorder.describe(seed),
                "retain_graph": bool(retain_graph) or index + 1 < len(roots),
                "create_graph": bool(create_graph),
                "inputs": inputs and recorder.describe(listed(inputs)),
            }
            options = {key: item for key, item in options.items() if item}
            recorder.add(Statement(Form.METHOD, "backward", [recorder.value_of(root)], options))
        recorder.backwards += 1
        self.last_backward = recorder.clock

    def grad(self, outputs: Any, inputs: Any, grad_outputs: Any = None, **flags: Any) -> Any:
        recorder = self.recorder
        inputs = listed(inputs)
        args = recorder.describe([lone(listed(outputs)), lone(inputs)])
        names = ("retain_graph", "create_graph", "allow_unused")
        options: dict[str, Any] = {name: True for name in names if flags.get(name)}
        if grad_outputs is not None:
            options["grad_outputs"] = recorder.describe(lone(listed(grad_outputs)))
        if flags.get("is_grads_batched"):
            recorder.doubt(f"the gradients at {recorder.places.here()} are batched")
        if not flags.get("create_graph") and any(map(recorder.is_weight, inputs)):
            recorder.backwards += 1  # an update by hand follows
        result = tuple(map(meta_like, inputs))
        recorder.bind(recorder.add(Statement(Form.FUNCTION, "grad", args, options)), result)
        return result

    def cover(self, parameters: Iterable[Any]) -> list[Value]:
        with torch._C.DisableTorchFunction():
            return self.layers.cover(self.recorder.aliases.get(id(p), p) for p in parameters)

    def declare(self, wanted: str, kind: str, parameters: Any, options: dict[str, Any]) -> Code:
        made = Statement(Form.FUNCTION, kind, [lone(self.cover(parameters))], options)
        for name, each in self.optimizers.items():
            if name.startswith(wanted) and (each.name, each.args) == (kind, made.args):
                return Code(name)
        made.place = self.recorder.places.here()
        self.optimizers[name := self.layers.claim(wanted)] = made
        return Code(name)

    def variable_of(self, optimizer: Any, kind: str) -> Code:
        parameters = parameters_of(optimizer)
        if not hasattr(optimizer, "written_as"):
            wanted = variable_holding(optimizer) or "optimizer"
            options = options_of(optimizer, kind)
            optimizer.written_as = self.declare(wanted, kind, parameters, options)
            self.optimizers[optimizer.written_as.text].place = getattr(optimizer, "made_at", "")
            optimizer.covered = len(parameters)
        if optimizer.covered != len(parameters):
            self.optimizers[optimizer.written_as.text].args = [lone(self.cover(parameters))]
            optimizer.covered = len(parameters)
        variable: Code = optimizer.written_as
        return variable

    def made(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        self.recorder.has_optimizer = True
        self.host.add_constructors(type(optimizer))
        original(optimizer, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            for each in filter(self.recorder.is_counted, parameters_of(optimizer)):
                self.layers.weight_of(each.requires_grad_())
        optimizer.made_at = self.recorder.places.here()

    def stepping(self, _: Any, step: Any) -> Any:
        """Replaces `profile_hook_step`. An optimizer that the language lacks is traced through."""

        @functools.wraps(step)
        def run(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            kind = stock_name(optimizer)
            if isinstance(optimizer, torch.optim.LBFGS):
                return self.search(optimizer, *args, **kwargs)
            if not kind:
                self.cover(parameters_of(optimizer))
                self.recorder.updates += 1
                if type(optimizer).__module__.startswith(KNOWN_SOURCES):
                    self.recorder.doubt(f"`{type(optimizer).__name__}` is traced as on a CPU")
                return step(optimizer, *args, **kwargs)
            closure = args[0] if args else kwargs.get("closure")
            with torch.enable_grad():
                loss = closure() if closure else None
            self.recorder.add(Statement(Form.METHOD, "step", [self.variable_of(optimizer, kind)]))
            self.recorder.updates += 1
            return loss

        return run

    def search(self, optimizer: Any, closure: Any) -> Any:
        """A step of L-BFGS, whose every choice depends on data, once its history is full."""
        recorder, group = self.recorder, optimizer.param_groups[0]
        if not hasattr(optimizer, "history"):
            vectors = 2 * group["history_size"] + LBFGS_VECTORS * (
                1 + bool(group["line_search_fn"])
            )
            size = sum(each.numel() for each in group["params"])
            dtype = group["params"][0].dtype
            with torch._C.DisableTorchFunction():
                optimizer.history = torch.empty(vectors, size, dtype=dtype, device="meta")
                recorder.upload(optimizer.history, optimizer.history).name = "history"
            recorder.notes["the history of L-BFGS is counted as full"] = None
        with torch.enable_grad():
            loss = closure()
            closure()
        recorder.updates += 1
        return loss

    def zero(self, parameters: list[Any], set_to_none: bool, target: Code | None = None) -> None:
        targets: list[Any] = [target] if target else self.cover(parameters)
        if not target and any(each is not each.owner.value for each in targets):
            targets = [self.declare("gradients", "SGD", parameters, {})]
        options = {} if set_to_none else {"set_to_none": False}
        for each in targets:
            self.recorder.add(Statement(Form.METHOD, "zero_grad", [each], dict(options)))

    def is_early(self, parameters: Iterable[Any]) -> bool:
        """There are no gradients yet, and a lazy layer cannot be declared before its first call."""
        return not self.recorder.backwards and any(map(torch.nn.parameter.is_lazy, parameters))

    def zero_optimizer(self, _: Any, optimizer: Any, set_to_none: bool = True) -> None:
        if self.is_early(parameters_of(optimizer)):
            return
        kind = stock_name(optimizer)
        target = self.variable_of(optimizer, kind) if kind else None
        self.zero(parameters_of(optimizer), set_to_none, target)

    def zero_module(self, _: Any, module: Any, set_to_none: bool = True) -> None:
        if not self.is_early(module.parameters()):
            self.zero(list(module.parameters()), set_to_none)

    def drop_gradient(self, parameter: Any) -> None:
        self.dropped.append(parameter)

    def flush(self) -> None:
        """A loop of `p.grad = None`, or of `p.requires_grad = False`, is one statement."""
        if self.has_refrozen:
            self.has_refrozen = False
            with torch._C.DisableTorchFunction():
                changes = list(self.layers.freezing_changes(self.layers.root))
            for each in changes:
                self.recorder.add(each)
        if self.dropped:
            parameters, self.dropped = self.dropped, []
            self.zero(parameters, True)

    def clip(self, original: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()][0]
        limit = float(given) if isinstance(given, (int, float)) else 1.0
        if covered := self.cover(listed(parameters)):
            self.recorder.add(Statement(Form.FUNCTION, original.__name__, [lone(covered), limit]))
        with torch._C.DisableTorchFunction():
            return filled_like(torch.empty(()))
