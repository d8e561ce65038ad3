"""Operators that are not recorded: those on the host's data, and those that build a module."""

import contextlib
import inspect
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from torch import nn

from .._torch.functions import READERS, tensors_in
from .._torch.graph import map_leaves
from .._torch.weightless import LARGEST_REAL_TENSOR, SIZED_FACTORIES, Weightless, is_device
from .guesses import Guess, filled_like, guessed
from .places import frames
from .recorder import ScriptRecorder, bytes_of

# Made-up data of more elements than this is not worth the memory.
LARGEST_REAL_DATA = 1 << 26
SMALLEST_COUNTED = 64


def is_cuda(item: Any) -> bool:
    return is_device(item) and str(item).startswith("cuda")


def on_cpu(item: Any) -> Any:
    return "cpu" if is_cuda(item) else item


class Host:
    def __init__(self, recorder: ScriptRecorder) -> None:
        self.recorder = recorder
        self.weightless = Weightless()
        self.constructors: set[CodeType] = {nn.Parameter.__deepcopy__.__code__}
        self.kinds: set[type] = set()
        self.builders = 0
        self.storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.most_bytes = 0

    def add_constructors(self, kind: type) -> None:
        if kind not in self.kinds:
            self.kinds.add(kind)
            found = (vars(each).get("__init__") for each in kind.__mro__)
            functions = (inspect.unwrap(each) for each in found if inspect.isfunction(each))
            self.constructors.update(each.__code__ for each in functions)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        self.builders += 1
        try:
            yield
        finally:
            self.builders -= 1

    def is_building(self) -> bool:
        return self.builders > 0 or any(each.f_code in self.constructors for each in frames())

    def build(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Large weights get no memory."""
        if name in READERS and any(each.is_meta for each in tensors_in(args)):
            return func(*map_leaves(readable, args), **kwargs)
        if func.__name__ == "__set__" and name == "data" and nn.parameter.is_lazy(args[0]):
            data = args[1]  # swapping it for a meta tensor would lose its class
            return func(args[0], torch.empty_like(data, device="cpu") if data.is_meta else data)
        is_sized = name == "to" and not nn.parameter.is_lazy(args[0])
        if is_sized and args[0].is_floating_point() and args[0].numel() > LARGEST_REAL_TENSOR:
            args = (args[0].to("meta"), *args[1:])
        if name == "to" and any(str(each) == "meta" for each in args[1:] if is_device(each)):
            return func(*args, **kwargs)
        return self.weightless.__torch_function__(func, (), args, kwargs)

    def run(self, func: Any, name: str, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        if name in ("cuda", "pin_memory"):
            return args[0]
        if kwargs:
            kwargs = {key: on_cpu(item) for key, item in kwargs.items() if key != "pin_memory"}
        if name == "to":
            args = tuple(map(on_cpu, args))
        if any(each.is_meta for each in tensors):
            return self.build(func, name, args, kwargs)
        if not tensors and name in SIZED_FACTORIES and "out" not in kwargs:
            shaped = func(*args, **kwargs | {"device": "meta"})
            if shaped.numel() > LARGEST_REAL_DATA:
                return shaped
        result = func(*args, **kwargs)
        if any(hasattr(each, "is_guessed") for each in tensors):
            Guess.was_compared |= name == "__bool__"
            for each in tensors_in(result):
                each.is_guessed = True
            return guessed(result) if name == "item" else result
        if isinstance(result, torch.Tensor) and not self.recorder.is_fetching:
            self.count(result, tensors)
        return result

    def count(self, tensor: Any, operands: list[Any]) -> None:
        if tensor.layout != torch.strided or tensor.is_meta or tensor._base is not None:
            return
        storage = tensor.untyped_storage()
        if storage.nbytes() >= SMALLEST_COUNTED and not any(each is tensor for each in operands):
            self.storages[id(storage)] = storage

    def measure(self) -> None:
        """On a CPU the data is in the same memory as the model, and moving it copies nothing."""
        recorder = self.recorder
        left = {key: each.nbytes() for key, each in self.storages.items()}
        for value in list(recorder.values.values()):
            if value in recorder.sources and (key := id(recorder.sources[value]())) in left:
                left[key] -= bytes_of(value)
        for weight in recorder.weights.values():
            if weight.tensor.layout == torch.strided:
                left.pop(id(weight.tensor.untyped_storage()), None)
        self.most_bytes = max(self.most_bytes, sum(max(each, 0) for each in left.values()))


def readable(item: Any) -> Any:
    return filled_like(item) if isinstance(item, torch.Tensor) and item.is_meta else item
