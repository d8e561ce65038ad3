"""Making a module without its weights, and copying one so that tracing cannot touch it."""

import contextlib
import copy
import functools
import math
import types
from collections import OrderedDict, defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from .graph import leaves, map_leaves

# Constructors compute with small tensors (a rate for each block, say), so those stay real.
LARGEST_REAL_TENSOR = 4096
SIZED_FACTORIES = ("empty", "zeros", "ones", "rand", "randn", "full", "eye", "randint", "normal")
RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "transpose_", "t_", "resize_", "requires_grad_")
UNTRACED_HOOKS = ("_backward_hooks", "_backward_pre_hooks")


def is_device(item: Any) -> bool:
    names = ("cpu", "cuda", "mps", "xpu", "meta")
    return isinstance(item, torch.device) or (isinstance(item, str) and item.split(":")[0] in names)


def meta_like(tensor: Any, dtype: Any = None) -> Any:
    dtype = dtype if dtype and tensor.is_floating_point() else tensor.dtype
    if tensor.layout != torch.strided:
        return torch.empty(tensor.shape, dtype=dtype, device="meta")
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device="meta")


def to_meta(item: Any) -> Any:
    return item.to("meta") if isinstance(item, torch.Tensor) else item


class Weightless(TorchFunctionMode):  # type: ignore[misc]
    """While it is active, large tensors are made on the meta device, and none on a GPU."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            kwargs["device"] = "cpu"
        tensors = [each for each in leaves([args, kwargs]) if isinstance(each, torch.Tensor)]
        if not tensors:
            if name in SIZED_FACTORIES:
                shaped = func(*args, **kwargs | {"device": "meta"})
                if math.prod(shaped.shape) > LARGEST_REAL_TENSOR:
                    return shaped
            return func(*args, **kwargs)
        first = tensors[0]
        if name in ("cuda", "cpu"):
            return first
        if name == "to":
            here = {"device": first.device} if "device" in kwargs else {}
            return func(
                *[first.device if is_device(each) else each for each in args], **kwargs | here
            )
        if name.startswith("__") and not name.endswith("item__") and len(tensors) == 1:
            return func(*args, **kwargs)
        if any(each.is_meta for each in tensors):
            is_in_place = name.endswith("_") and not name.endswith("__")
            if name == "__setitem__" or (is_in_place and name not in RESHAPING_IN_PLACE):
                return first  # an initializer, with nothing to fill
            if name == "__set__" and first.is_meta != tensors[-1].is_meta:
                return self.replace_data(first, tensors[-1])
            if len(tensors) > 1:
                args, kwargs = map_leaves(to_meta, (args, kwargs))
        return func(*args, **kwargs)

    @staticmethod
    def replace_data(tensor: Any, data: Any) -> None:
        """`tensor.data = data`, which PyTorch refuses between the meta device and another."""
        torch.utils.swap_tensors(tensor, nn.Parameter(meta_like(data), tensor.requires_grad))


def uncompiled(item: Any) -> Any:
    """The module inside what `torch.compile` or `torch.compiler.disable` returned."""
    inner = vars(item).get("_modules", {}) if issubclass(type(item), nn.Module) else {}
    return uncompiled(inner["_orig_mod"]) if "_orig_mod" in inner else item


def unwrap(module: Any) -> tuple[Any, Any]:
    """The module inside those and data parallelism, and Dynamo's context if one compiles it."""
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrap(module.module)
    if uncompiled(module) is module:
        return module, None
    context = module.dynamo_ctx
    return unwrap(module._orig_mod)[0], context if context.callback else None


def awaits_first_call(module: Any) -> bool:
    return isinstance(module, nn.modules.lazy.LazyModuleMixin) and "_initialize_hook" in vars(
        module
    )


class Twin:
    """A copy of a module's structure, with meta tensors for its parameters and buffers.

    `copy.deepcopy` would follow attributes into a trainer or a data set, and fail on an open file.
    """

    def __init__(self, module: Any, dtype: Any = None, uncast: Collection[int] = ()) -> None:
        self.dtype = dtype
        self.uncast = uncast
        self.copies: dict[int, Any] = {}
        # Tensors in plain attributes, with the name of each.
        self.attributes: dict[int, str] = {}
        self.module = self.copy(module, "")

    def copy(self, item: Any, name: str) -> Any:
        if id(item) in self.copies:
            return self.copies[id(item)]
        if isinstance(item, nn.Module):
            return self.copy_module(item)
        if isinstance(item, torch.Tensor):
            self.attributes[id(item)] = name
        elif isinstance(item, types.MethodType) and isinstance(item.__self__, nn.Module):
            owner = self.copy(item.__self__, name)
            if name == "_compiled_call_impl":  # the method is yet to be patched
                return lambda *args, **kwargs: owner._call_impl(*args, **kwargs)
            return types.MethodType(item.__func__, owner)
        elif isinstance(item, types.FunctionType) and item.__closure__:
            return self.copy_closure(item, name)
        elif type(item) is functools.partial:
            func, *args = (self.copy(part, name) for part in (item.func, *item.args))
            return functools.partial(func, *args, **self.copy(item.keywords, name))
        elif type(item) in (dict, OrderedDict, defaultdict):
            mapping = self.copies[id(item)] = item.copy()
            mapping.update({key: self.copy(part, name) for key, part in item.items()})
            return mapping
        elif type(item) is list:
            items = self.copies[id(item)] = []
            items += [self.copy(part, name) for part in item]
            return items
        elif type(item) in (tuple, set):
            return type(item)(self.copy(part, name) for part in item)
        return item

    def copy_closure(self, function: types.FunctionType, name: str) -> types.FunctionType:
        """A hook or a lambda often refers to its module, or to a list that it fills."""
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        twin = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
        )
        twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, dict(vars(function))
        self.copies[id(function)] = twin
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the cell is empty
                cell.cell_contents = self.copy(original.cell_contents, name)
        return twin

    def copy_lazy_module(self, module: Any) -> Any:
        """Its first call removes its hooks, so the copy needs hooks of its own."""
        stand_ins = {id(each): meta_like(each) for each in module.buffers() if not is_lazy(each)}
        for each in filter(is_lazy, (*module.parameters(), *module.buffers())):
            stand_ins[id(each)] = type(each)(each.requires_grad, "meta", each.dtype)
        twin = self.copies[id(module)] = copy.deepcopy(module, stand_ins)
        return twin

    def copy_module(self, module: Any) -> Any:
        if awaits_first_call(module):
            return self.copy_lazy_module(module)
        twin = self.copies[id(module)] = object.__new__(type(module))
        for tensor in (*module._parameters.values(), *module._buffers.values()):
            if tensor is not None and id(tensor) not in self.copies:
                meta = meta_like(tensor, None if id(tensor) in self.uncast else self.dtype)
                is_parameter = isinstance(tensor, nn.Parameter)
                self.copies[id(tensor)] = (
                    nn.Parameter(meta, tensor.requires_grad) if is_parameter else meta
                )
        state = vars(twin)
        for name, item in vars(module).items():
            state[name] = OrderedDict() if name in UNTRACED_HOOKS else self.copy(item, name)
        if "_trainer" in state:  # so that a Lightning module logs nothing
            state["_trainer"] = None
        if "_flat_weight_refs" in state:  # a recurrent layer's weak references to its weights
            twin._init_flat_weights()
        return twin
