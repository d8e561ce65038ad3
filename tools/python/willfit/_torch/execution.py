"""Running an operator for its shapes, and for its contents where those follow from sizes alone.

Code often branches on positions or masks that it built from `arange`. Small tensors of that kind
get real contents beside their meta stand-ins, so that the branch is the one that a real run takes.
"""

from dataclasses import dataclass
from typing import Any

import torch

from .graph import leaves, map_leaves
from .shape_rules import SHAPE_RULES
from .sizes import plain
from .weightless import is_device, meta_like

LARGEST_KNOWN_INTEGERS = 1 << 20
LARGEST_KNOWN_REALS = 1 << 12
ARBITRARY = (
    *("empty", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "uniform"),
    *("dropout", "rand_like", "exponential", "random"),
)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any


def layout_of(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        if item.layout != torch.strided:
            item = meta_like(item)
        return Layout(tuple(item.shape), item.stride(), item.dtype)
    return plain(item)


def stand_in(item: Any) -> Any:
    if isinstance(item, Layout):
        return torch.empty_strided(item.shape, item.strides, dtype=item.dtype, device="meta")
    return "meta" if is_device(item) else item


def rebuilt(like: Any, parts: Any) -> Any:
    """Gives `parts` the type of `like`, which may be a named tuple such as `max` returns."""
    return type(like)(parts) if type(like).__module__ == "torch.return_types" else parts


class Shapes:
    """Many meta kernels are slow Python, and models repeat themselves, so results are kept."""

    def __init__(self) -> None:
        self.results: dict[Any, tuple[Any, Any]] = {}

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], key: Any = None) -> Any:
        """Each tensor of the result is new, and no view: nothing but Python keeps it alive."""
        described = map_leaves(layout_of, (args, kwargs))
        key = (key or func, repr(described), torch.get_default_dtype())
        if key not in self.results:
            given, named = map_leaves(stand_in, described)
            result = SHAPE_RULES.get(func, func)(*given, **named)
            if not any(isinstance(each, torch.Tensor) for each in leaves(result)):
                return result
            self.results[key] = (result, map_leaves(layout_of, result))
        result, layouts = self.results[key]
        return rebuilt(result, map_leaves(stand_in, layouts))


def is_small(tensor: Any) -> bool:
    limit = LARGEST_KNOWN_REALS if tensor.is_floating_point() else LARGEST_KNOWN_INTEGERS
    return bool(tensor.numel() <= limit)


class Contents:
    """What is known of each tensor: one real tensor, or for a coin toss its two extremes."""

    def __init__(self) -> None:
        self.known: dict[int, list[Any]] = {}

    def of(self, tensor: Any) -> list[Any]:
        return self.known.get(id(tensor), [])

    def copy(self, source: Any, target: Any) -> None:
        if cases := self.of(source):
            self.known[id(target)] = cases

    def forget(self, tensor: Any) -> None:
        """Something unknown was written to the tensor, and so to its views."""
        if cases := self.of(tensor):
            address = cases[0].untyped_storage().data_ptr()
            for key, other in list(self.known.items()):
                if other[0].untyped_storage().data_ptr() == address:
                    self.known.pop(key, None)

    def evaluate(self, func: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """The result in each case; none if an operand is unknown."""
        tensors = [each for each in leaves([args, kwargs]) if isinstance(each, torch.Tensor)]
        if not all(map(self.of, tensors)):
            return []
        results = []
        for case in range(max((len(self.of(each)) for each in tensors), default=1)):

            def real(item: Any, case: int = case) -> Any:
                if isinstance(item, torch.Tensor):
                    return self.of(item)[-case]
                return "cpu" if is_device(item) else plain(item)

            given, named = map_leaves(real, (args, kwargs))
            results.append(func(*given, **named))
        return results

    def follow(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> bool:
        """Works out the contents of `result`, if it can."""
        made = [each for each in leaves(result) if isinstance(each, torch.Tensor)]
        if name == "rand" and made[0].numel() == 1:
            self.known[id(result)] = [torch.full(result.shape, each) for each in (0.0, 1 - 2**-24)]
            return True
        if (
            name == "rand"
            or any(word in name for word in ARBITRARY)
            or not all(map(is_small, made))
        ):
            return False
        try:
            cases = [list(leaves(each)) for each in self.evaluate(func, args, kwargs)]
        except (
            RuntimeError,
            IndexError,
        ):  # the CPU lacks the kernel, or the contents are stand-ins
            return False
        for tensor, *reals in zip(made, *cases, strict=False):
            if reals and isinstance(reals[0], torch.Tensor) and reals[0].shape == tensor.shape:
                self.known[id(tensor)] = reals
        return bool(cases)
