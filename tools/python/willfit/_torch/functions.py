"""Sees each call of a PyTorch function or tensor method, and records it."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .branches import DataDependent
from .compiling import CONDITIONS
from .execution import Shapes
from .graph import Code, Form, Statement, leaves, map_leaves, values_in
from .loops import chunks
from .operators import name_of, translate
from .recorder import Recorder
from .rewrites import opened, rewrite_for
from .routing import Routing
from .sizes import plain, traced
from .weightless import meta_like

# The module is told that it is on the CPU.
PRETENCES = {"device": torch.device("cpu"), "is_cpu": True, "is_meta": False, "is_cuda": False}
QUESTIONS = (
    *("dim", "ndim", "ndimension", "stride", "is_contiguous", "is_floating_point", "layout"),
    *("is_complex", "element_size", "is_nested", "is_sparse", "__len__", "__hash__", "grad"),
)
READERS = ("item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__", *CONDITIONS)
WITHOUT_EFFECT = (
    "requires_grad_",
    "retain_grad",
    "register_hook",
    "record_stream",
    "_assert_async",
)
FROM_DATA = ("tensor", "as_tensor", "asarray")
FACTORIES = (
    *("zeros", "ones", "empty", "full", "rand", "randn", "randint", "randperm", "arange"),
    *("linspace", "logspace", "eye", "scalar_tensor", "tril_indices", "triu_indices"),
    *("hann_window", "hamming_window", "blackman_window", "bartlett_window", "fftfreq", "rfftfreq"),
    *("empty_strided", "normal", *FROM_DATA),
)
RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "transpose_", "t_")
SPECIAL_IN_PLACE = (
    *("__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__imod__", "__iadd__"),
    *("__isub__", "__imul__", "__idiv__", "__ifloordiv__"),
)
JOINS = ("cat", "concat", "concatenate", "stack")


def tensors_in(item: Any) -> list[Any]:
    return [each for each in leaves(item) if isinstance(each, torch.Tensor)]


class FunctionTracer(TorchFunctionMode):  # type: ignore[misc]
    longest_literal = 8

    def __init__(self, recorder: Recorder, shapes: Shapes) -> None:
        super().__init__()
        self.recorder = recorder
        self.shapes = shapes
        # Unless it is set, a size that depends on data takes its worst case.
        self.routing: Routing | None = None
        # An unknown integer is then read as an unknown real, which serves an assertion but no size.
        self.compares_counts = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = name_of(func)
        if name in QUESTIONS:
            return func(*map(plain, args), **kwargs)
        if name in PRETENCES:
            return PRETENCES[name]
        if not self.recorder.is_paused:
            self.recorder.compiling.notice(name, args, kwargs)
        tensors = tensors_in([args, kwargs])
        if not tensors:
            if name not in FACTORIES:
                return func(*args, **kwargs)
            kwargs = kwargs | {"device": "cpu"}
        if name in ("cuda", "cpu"):
            func, name, args, kwargs = torch.Tensor.to, "to", (args[0], "cpu"), {}
        if self.recorder.is_paused:
            return self.run_unseen(func, name, args, kwargs)
        if func.__name__ == "__set__" or name in WITHOUT_EFFECT:
            return args[0]
        if name in ("shape", "size", "numel", "nelement", "dtype", "requires_grad"):
            return self.answer(func, name, args[0], [*args[1:], *kwargs.values()])
        if name in READERS:
            return self.read(func, name, args, kwargs)
        if name in ("__repr__", "__format__"):
            return f"tensor(..., size={tuple(args[0].shape)})"
        if name == "split" and isinstance(size := args[1] if args[1:] else None, int):
            axis = plain(args[2] if args[2:] else kwargs.get("dim", 0))
            if pieces := chunks(self.recorder, args[0], size, axis):
                return pieces
        if name in FROM_DATA:
            return self.from_data(func, args, kwargs)
        if name == "where" and len(args) + len(kwargs) == 1:
            if self.routing and args and (chosen := self.routing.chosen_by(args[0])):
                return chosen
            func, name, kwargs = torch.nonzero, "nonzero", {"as_tuple": True}
        return self.apply(func, name, args, kwargs)

    def run_unseen(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Inside a built-in layer or a custom autograd function, only the shapes matter."""
        if name in ("__bool__", "equal"):
            return False
        if func.__name__ in ("__get__", "__set__") or name == "size":
            return func(*args, **kwargs)
        return self.shapes.run(func, args, kwargs)

    def answer(self, func: Any, name: str, tensor: Any, axis: list[Any]) -> Any:
        recorder = self.recorder
        if name == "requires_grad":
            weight = recorder.weights.get(id(tensor))
            is_learning = recorder.root.is_training and (
                tensor.is_floating_point() or tensor.is_complex()
            )
            return weight.tensor.requires_grad if weight else is_learning
        seen = func(tensor, *map(plain, axis))
        if name == "dtype":
            weight = recorder.weights.get(id(tensor))
            is_cast = weight and id(weight.tensor) not in recorder.twin.uncast
            if seen.is_floating_point and (id(tensor) in recorder.values or is_cast):
                recorder.note(Form.ATTRIBUTE, "dtype", [tensor], seen)
            return seen
        if id(tensor) not in recorder.values or seen == ():
            return seen
        if name in ("numel", "nelement"):
            return traced(recorder.note(Form.METHOD, "numel", [tensor], seen), recorder)
        first = recorder.note(Form.SHAPE, "", [tensor, *axis], seen)
        assert first.maker
        sizes = [traced(each, recorder) for each in values_in(first.maker.results)]
        return sizes[0] if axis else torch.Size(sizes)

    def read(
        self, func: Any, name: str, args: Any, kwargs: dict[str, Any], is_size: bool = False
    ) -> Any:
        recorder = self.recorder
        recorder.describe(args)
        cases = recorder.contents.evaluate(func, args, kwargs)
        if cases and all(repr(each) == repr(cases[0]) for each in cases):
            return cases[0]
        is_count = self.compares_counts and not is_size and args[0].dtype == torch.long
        if name == "item" and (args[0].is_floating_point() or is_count):
            # As a factor or a term, one number takes the same memory as another.
            return traced(recorder.note(Form.OPERATOR, "", [Code("0.5")], 0.5), recorder, True)
        if name in CONDITIONS or (name == "item" and args[0].dtype == torch.bool):
            return recorder.branches.decide()
        if name == "tolist" and self.routing and (loads := self.routing.loads(args[0])):
            return loads
        raise DataDependent(f"the result of `{name.strip('_')}`")

    def from_data(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        data = args[0] if args else kwargs["data"]
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if isinstance(data, torch.Tensor):
            with self:
                copy = data.detach().clone() if func is torch.tensor else data
                return copy.to(dtype) if dtype else copy
        if tensors_in(data):
            data = map_leaves(self.number_in, data)
        real = torch.tensor(map_leaves(plain, data), dtype=dtype)
        if real.numel() <= self.longest_literal and isinstance(data, (int, float, list, tuple)):
            statement = Statement(Form.FUNCTION, "torch.tensor", [self.recorder.describe(data)])
        else:
            statement = Statement(Form.FUNCTION, "torch.empty", list(real.shape) or [[]])
        statement.kwargs["dtype"] = real.dtype
        result = meta_like(real)
        self.recorder.bind(self.recorder.add(statement), result)
        self.recorder.contents.known[id(result)] = [real]
        statement.results.is_known = True
        return result

    def number_in(self, item: Any) -> Any:
        is_scalar = isinstance(item, torch.Tensor) and item.dim() == 0
        return self.read(torch.Tensor.item, "item", [item], {}, is_size=True) if is_scalar else item

    def apply(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        if name in RESHAPING_IN_PLACE:
            return self.reshape_in_place(func, name, args, kwargs)
        described, named = recorder.describe((list(args), kwargs))
        inputs = values_in([described, named])
        statement = translate(func, described, named)
        if not statement and isinstance(kwargs.get("out"), torch.Tensor) and not opened(func):
            others = {key: item for key, item in kwargs.items() if key != "out"}
            with self:  # which takes a temporary that PyTorch does without
                return kwargs["out"].copy_(func(*args, **others))
        if not statement and (rewrite := rewrite_for(func, name, args, kwargs)):
            with self:
                return rewrite(*args, **kwargs)
        is_in_place = name in SPECIAL_IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        try:
            result = self.shapes_of(func, name, args, kwargs)
        except (RuntimeError, NotImplementedError) as error:
            if "meta" not in str(error).lower() and "data-dependent" not in str(error):
                raise
            # A tensor may stand for a size or a bound.
            if not any(each.dim() == 0 for each in tensors_in([args, kwargs])):
                raise DataDependent(f"the shape that `{name}` gives") from None
            return self.apply(func, name, *map_leaves(self.number_in, (args, kwargs)))
        if is_in_place:
            result = None
        elif not tensors_in(result):
            return result
        if statement:
            recorder.bind(recorder.add(statement), result)
        else:
            for each in tensors_in(result) or [None]:
                recorder.placeholder(name, inputs, each)
        is_known = not recorder.open_loops and recorder.contents.follow(
            func, name, args, kwargs, args[0] if is_in_place else result
        )
        if is_in_place or kwargs.get("inplace"):
            if not is_known:
                recorder.contents.forget(args[0])
            return args[0] if is_in_place else result
        for each in tensors_in(result):
            recorder.values[id(each)].is_known = is_known
        if self.routing:
            self.routing.observe(name, args, result)
        return result

    def shapes_of(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Where a size depends on data it takes its worst case, as it does in the language."""
        if name == "masked_select":
            return meta_like(args[0]).new_empty(
                torch.broadcast_shapes(args[0].shape, args[1].shape).numel()
            )
        if name == "__setitem__":
            return None
        if name in JOINS and args and (repeats := self.recorder.repeats):
            counts = [repeats.get(self.recorder.value_of(each), 1) for each in args[0]]
            items = [each for each, n in zip(args[0], counts, strict=True) for _ in range(n)]
            return self.shapes.run(func, [items, *args[1:]], kwargs)
        if name == "_grouped_mm":  # its meta kernel takes bf16 alone
            halves = [meta_like(each, torch.bfloat16) for each in args[:2]]
            return meta_like(self.shapes.run(func, [*halves, *args[2:]], kwargs), args[0].dtype)
        if name == "one_hot":
            classes = plain(args[1] if len(args) > 1 else kwargs.get("num_classes", -1))
            if classes < 0:
                raise DataDependent("the shape that `one_hot` gives")
            return meta_like(args[0]).new_empty(*args[0].shape, classes)
        return self.shapes.run(func, args, kwargs)

    def reshape_in_place(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """The tensor becomes a view of itself."""
        recorder, tensor = self.recorder, args[0]
        old = recorder.value_of(tensor)
        view = self.apply(getattr(torch.Tensor, name[:-1]), name[:-1], args, kwargs)
        if id(tensor) not in recorder.values:
            return view
        new = recorder.values[id(view)]
        recorder.values[id(view)], recorder.values[id(tensor)] = old, new
        recorder.contents.known.pop(id(tensor), None)
        return func(*map(plain, args), **kwargs)
