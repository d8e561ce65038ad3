"""Sees each PyTorch call of a script, and decides whether it is the host's or the GPU's."""

import pydoc
from typing import Any

import torch

from .._errors import TraceError
from .._torch.compiling import CONDITIONS
from .._torch.execution import Shapes
from .._torch.functions import (
    FACTORIES,
    PRETENCES,
    READERS,
    SPECIAL_IN_PLACE,
    FunctionTracer,
    tensors_in,
)
from .._torch.graph import Form, Statement, map_leaves
from .._torch.operators import name_of
from .._torch.recorder import MustOpen
from .._torch.weightless import is_device, meta_like
from .control import Control
from .counts import RULES
from .guesses import Guess, filled_like, guessed, is_likely
from .host import LARGEST_REAL_DATA, Host, is_cuda
from .places import is_called_by_user, variable_holding
from .recorder import ScriptRecorder
from .training import Training

ON_GPU = {"device": torch.device("cuda", 0), "is_cpu": False, "is_meta": False, "is_cuda": True}
ABOUT_A_WEIGHT = (
    *("size", "numel", "nelement", "dim", "element_size", "is_floating_point", "is_complex"),
    *("stride", "is_contiguous", "__hash__", "__len__", "data_ptr", "untyped_storage"),
    *("requires_grad_", "register_hook", "register_post_accumulate_grad_hook", "__repr__"),
)
TENSOR_PROPERTIES = ("T", "mT", "H", "mH", "real", "imag")
FILLS = ("copy_", "fill_", "zero_", "__setitem__")
SELECTIONS = ("narrow", "select", "__getitem__")
MOVES = ("to", "cuda", "cpu")


def is_in_place(name: str) -> bool:
    return name in SPECIAL_IN_PLACE or (name.endswith("_") and not name.endswith("__"))


def is_transformed(tensors: list[Any]) -> bool:
    """Under `vmap` a tensor shows one sample's shape. Masks that are built so are no matter."""
    is_active = torch._C._are_functorch_transforms_active()
    return is_active and any(each.is_floating_point() for each in tensors)


class ScriptFunctions(FunctionTracer):
    recorder: ScriptRecorder
    # A longer list may have an item for each sample.
    longest_literal = 1

    def __init__(self, shapes: Shapes, host: Host, training: Training, control: Control) -> None:
        super().__init__(host.recorder, shapes)
        self.host = host
        self.training = training
        self.control = control

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.recorder.is_paused:
            return super().__torch_function__(func, _, args, kwargs)
        name, kwargs = name_of(func), kwargs or {}
        self.recorder.compiling.notice(name, args, kwargs)
        try:
            return self.dispatch(func, name, args, kwargs)
        except MustOpen as needed:
            self.control.open_layer(needed.path)

    def dispatch(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder, host = self.recorder, self.host
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name == "type" and args[1:] and not isinstance(args[1], torch.dtype):
            kind: Any = pydoc.locate(args[1]) if isinstance(args[1], str) else args[1]
            func, name, args = (
                torch.Tensor.to,
                "to",
                (args[0], *["cuda"] * kind.is_cuda, kind.dtype),
            )
        tensors = [args[0]] if name == "__deepcopy__" else tensors_in([args, kwargs])
        targets = [kwargs.get("device"), *(args[1:] if name == "to" else ())]
        if name == "to" and isinstance(args[-1], int) and not isinstance(args[-1], bool):
            args, targets = args[:-1], ["cuda"]
        to_gpu = name == "cuda" or any(is_cuda(each) or type(each) is int for each in targets)
        recorder.uses_cuda |= to_gpu
        is_counted = any(map(recorder.is_counted, tensors))
        if not is_counted and not recorder.is_fetching and host.is_building():
            return host.build(func, name, args, kwargs)
        has_weight = any(map(recorder.is_weight, tensors))
        if name in PRETENCES and (is_counted or has_weight or args[0].is_meta):
            return (ON_GPU if recorder.uses_cuda else PRETENCES)[name]
        if recorder.is_fetching:
            return host.run(func, name, args, kwargs, tensors)
        is_inside = recorder.frame is not recorder.root and bool(tensors or name in FACTORIES)
        wants_gradient = kwargs.get("requires_grad") or name == "requires_grad_"
        wants_gradient = wants_gradient or (name == "requires_grad" and args[1:] == (True,))
        if not (is_counted or has_weight or to_gpu or is_inside or wants_gradient):
            return host.run(func, name, args, kwargs, tensors)
        if not tensors and name not in FACTORIES:
            return host.run(func, name, args, kwargs, tensors)
        if is_transformed(tensors):
            raise TraceError("`vmap` and the other transforms of `torch.func` cannot be followed")
        if func in (torch.Tensor.backward, torch.autograd.backward):
            return self.training.backward(*args, **kwargs)
        if func is torch.autograd.grad:
            return self.training.grad(*args, **kwargs)
        if name.startswith("_foreach_"):
            return self.for_each(name.removeprefix("_foreach_"), args, kwargs)
        if tensors and recorder.is_weight(tensors[0]) and not is_inside:
            return self.on_weight(func, name, args, kwargs, tensors)
        if name in MOVES:
            return self.move(func, name, args, kwargs, to_gpu)
        return self.on_tensor(func, name, args, kwargs)

    def record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return super().__torch_function__(func, (), args, kwargs)

    def on_tensor(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        is_set = func.__name__ == "__set__"
        if name == "requires_grad_" or (is_set and name == "requires_grad"):
            return self.require_gradient(args[0], *args[1:], *kwargs.values())
        if name in ("requires_grad", "grad") and recorder.is_counted(args[0]) and not is_set:
            learns = recorder.learns(recorder.value_of(args[0]))
            return learns if name == "requires_grad" else self.gradient_of(args[0], learns)
        if name == "__format__" and args[0].dim() == 0:
            return format(filled_like(args[0]).item(), args[1])
        if name == "pin_memory":
            return args[0]
        if name == "__deepcopy__":
            return self.record(torch.Tensor.clone, args[:1], {})
        if name in RULES:
            with self:
                if (result := RULES[name](recorder, *args, **kwargs)) is not None:
                    return result
        is_chore = self.is_chore(args, kwargs)
        if is_chore and name in FILLS:
            recorder.contents.forget(args[0])
            return args[0]
        result = self.record(func, args, kwargs)
        if name == "_is_all_true":  # an assertion, as of a distribution's arguments
            recorder.contents.known[id(result)] = [torch.tensor(True)]
        if isinstance(result, torch.Tensor) and (value := recorder.values.get(id(result))):
            if kwargs.get("requires_grad") and value not in recorder.learning:
                self.require_gradient(result)
            # What is pruned would otherwise change with the batch.
            value.is_known &= recorder.frame is not recorder.root or not result.dim()
            value.is_known |= is_chore and name in SELECTIONS
        return result

    def is_chore(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """Such as a library's loop that copies each sample into a grid, and takes no memory."""
        recorder = self.recorder
        if not recorder.is_at_step or is_called_by_user():
            return False
        values = [recorder.values.get(id(each)) for each in tensors_in([args, kwargs])]
        return all(each and not recorder.learns(each) for each in values)

    def require_gradient(self, tensor: Any, learns: bool = True) -> Any:
        recorder = self.recorder
        value = recorder.value_of(tensor)
        if recorder.learns(value) != learns:
            recorder.add(Statement(Form.METHOD, "requires_grad_", [value, learns]))
            (recorder.learning.add if learns else recorder.learning.discard)(value)
        return tensor

    def gradient_of(self, tensor: Any, learns: bool) -> Any:
        recorder = self.recorder
        value = recorder.value_of(tensor)
        if not learns or not value.maker or value.maker.time > self.training.last_backward:
            return None
        gradient = meta_like(tensor)
        recorder.bind(recorder.add(Statement(Form.ATTRIBUTE, "grad", [value])), gradient)
        return gradient

    def on_weight(self, func: Any, name: str, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        """Outside any model, as in an initializer or an update that is written by hand."""
        recorder, first = self.recorder, tensors[0]
        if name == "grad":
            if func.__name__ == "__set__":
                return self.training.drop_gradient(first) if args[1] is None else None
            return recorder.alias(first) if recorder.backwards and first.requires_grad else None
        if name == "contiguous" and id(first) in recorder.aliases:
            return first
        if name in ("data", "detach") and func.__name__ != "__set__":
            return recorder.alias(first)
        is_property = func.__name__ == "__get__" and name not in TENSOR_PROPERTIES
        self.training.has_refrozen |= name.startswith("requires_grad") and not is_property
        if is_property or name in ABOUT_A_WEIGHT or name == "requires_grad":
            return func(*args, **kwargs)
        if func.__name__ == "__set__":
            is_new = id(first) not in recorder.weights and id(first) not in recorder.aliases
            return self.host.build(func, name, args, kwargs) if is_new else None
        if is_in_place(name) and name not in READERS:
            return first
        if name in MOVES:
            return self.move(func, name, args, kwargs, False)
        is_set_up = not recorder.layer_calls and not recorder.has_optimizer
        if is_set_up and len(tensors) == 1 and name not in READERS:
            return self.before_training(func, name, args, kwargs)
        return self.on_tensor(func, name, args, kwargs)

    def before_training(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """The module may still change, so it does not become a layer yet."""
        if name == "__deepcopy__":
            func, args = torch.Tensor.clone, args[:1]
        source = meta_like(tensors_in([args, kwargs])[0])
        args, kwargs = map_leaves(
            lambda each: source if isinstance(each, torch.Tensor) else each, (args, kwargs)
        )
        result = self.host.build(func, name, args, kwargs)
        for each in tensors_in(result):
            if each._base is None and each is not source:
                self.recorder.upload(each, each)
        return result

    def for_each(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        def operands(index: int) -> list[Any]:
            return [each[index] if isinstance(each, (list, tuple)) else each for each in args]

        if is_in_place(name):
            return args[0]
        with self:
            function = getattr(torch, name)
            return [function(*operands(index), **kwargs) for index in range(len(args[0]))]

    def move(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], to_gpu: bool) -> Any:
        recorder, tensor = self.recorder, args[0]
        options = [*args[1:], *kwargs.values()]
        is_there = recorder.is_counted(tensor) or recorder.is_weight(tensor)
        to_host = name == "cpu" or any(is_device(each) and str(each) == "cpu" for each in options)
        likes = [each.dtype if isinstance(each, torch.Tensor) else each for each in options]
        dtype = next((each for each in likes if isinstance(each, torch.dtype)), tensor.dtype)
        if to_gpu and not is_there and not recorder.layers.owner_of(tensor):
            result = meta_like(tensor).to(dtype)
            value = recorder.upload(tensor, result)
            value.name = variable_holding(tensor)
            if kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
                return self.record(func, (result,), {"memory_format": kwargs["memory_format"]})
            return result
        is_in_graph = recorder.is_counted(tensor) and recorder.learns(recorder.value_of(tensor))
        if to_host and recorder.uses_cuda and recorder.is_at_step and not is_in_graph:
            if recorder.is_weight(tensor) or tensor.numel() > LARGEST_REAL_DATA:
                return meta_like(tensor).to(dtype)
            known = recorder.contents.of(tensor)
            result = known[0].to(dtype) if known else filled_like(meta_like(tensor).to(dtype))
            self.host.count(result, [])
            return result
        is_plain = dtype == tensor.dtype and not {"copy", "memory_format"} & kwargs.keys()
        if is_plain and not any(isinstance(each, torch.Tensor) for each in options):
            return tensor
        return self.record(func, args, kwargs)

    def read(
        self, func: Any, name: str, args: Any, kwargs: dict[str, Any], is_size: bool = False
    ) -> Any:
        recorder, tensor = self.recorder, args[0]
        cases = recorder.contents.evaluate(func, args, kwargs)
        if len(cases) == 1:
            Guess.was_compared |= name in CONDITIONS and recorder.is_at_step
            return cases[0]
        if name in CONDITIONS or (name == "item" and tensor.dtype == torch.bool):
            is_comparison = name in ("equal", "allclose")
            answer = is_comparison or is_likely(recorder.values.get(id(tensor)))
            return self.control.answer(answer)
        if is_size or name == "__index__":
            recorder.doubt_size()
        result = func(filled_like(tensor), *args[1:], **kwargs)
        return map_leaves(guessed, result) if name in ("item", "tolist") else result
