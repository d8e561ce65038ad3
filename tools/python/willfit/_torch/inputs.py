"""The inputs to trace with: types such as `tokens=i64[-1, seq=512]`, or example tensors."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import TraceError
from .formats import is_channels_last
from .graph import leaves, map_leaves
from .text import DTYPES, RESERVED, STATEMENT_WORDS, unique

NAME = r"[A-Za-z_]\w*"
TYPE = re.compile(rf"\s*(?:({NAME})\s*[=:]\s*)?(?:torch\.)?({NAME})?\s*\[(.*)\]\s*", re.ASCII)
SYMBOLIC = re.compile(rf"(?:(\d+)\s*\*\s*)?({NAME})(?:\s*=\s*(\d[\d_]*))?", re.ASCII)
DEFAULT_DIM = 128
LARGEST_MASK = 1 << 24


@dataclass(frozen=True)
class Axis:
    factor: int
    symbol: str | None = None

    def __str__(self) -> str:
        if self.symbol is None or self.symbol == "batch":
            return str(-self.factor if self.symbol else self.factor)
        return self.symbol if self.factor == 1 else f"{self.factor} * {self.symbol}"


@dataclass(eq=False)
class InputType:
    name: str
    dtype: Any
    axes: list[Axis]
    has_padding: bool = False

    def __str__(self) -> str:
        return f"{DTYPES[self.dtype]}[{', '.join(map(str, self.axes))}]"

    @property
    def is_attention_mask(self) -> bool:
        return self.name.endswith("attention_mask") and len(self.axes) == 2

    def contents(self, tensor: Any) -> Any:
        """transformers picks its attention kernel by whether the mask hides anything."""
        if not self.is_attention_mask or tensor.numel() > LARGEST_MASK:
            return None
        mask = torch.ones(tensor.shape, dtype=tensor.dtype)
        mask[0, -1] = not self.has_padding
        return mask


class Example:
    """The arguments of one call, with an InputType in the place of each tensor."""

    def __init__(self, module: Any, inputs: Any, dims: Mapping[str, int]) -> None:
        self.dims: dict[str, int | None] = {}
        self.batch: int | None = None
        self.channels_last: list[Any] = []
        parameters = list(inspect.signature(module.forward).parameters.values())
        positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        keywords = {each.name for each in parameters}
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.args: list[Any] = []
        self.kwargs: dict[str, Any] = {}
        if isinstance(inputs, Mapping) and (takes_any or keywords >= set(inputs)):
            self.kwargs = {name: self.convert(item, name) for name, item in inputs.items()}
        else:
            is_several = isinstance(inputs, (tuple, list)) and not is_shape(inputs)
            # A list is one argument if there is room for no more.
            if is_several and isinstance(inputs, list) and len(parameters) == len(positional) == 1:
                is_several = len(inputs) == 1 and isinstance(inputs[0], str)
            for item in inputs if is_several else [inputs]:
                index = len(self.args)
                converted = self.convert(
                    item, positional[index] if index < len(positional) else "x"
                )
                is_named = isinstance(item, str) and (match := TYPE.fullmatch(item)) and match[1]
                if is_named and (
                    converted.name in keywords or (takes_any and len(positional) != 1)
                ):
                    self.kwargs[converted.name] = converted
                elif is_named and self.kwargs:
                    raise TraceError(f"`forward` has no parameter `{converted.name}`")
                else:
                    self.args.append(converted)
        self.types = [
            each for each in leaves([self.args, self.kwargs]) if isinstance(each, InputType)
        ]
        if not self.types:
            raise TraceError(
                "the inputs hold no tensor, and no type such as `f32[-1, 3, 224, 224]`"
            )
        self.sizes = {name: dims.get(name, size or DEFAULT_DIM) for name, size in self.dims.items()}
        taken: list[str] = []
        for each in self.types:
            each.name = unique(
                "x" if each.name == "input" else each.name, taken, STATEMENT_WORDS, self.dims
            )
            taken.append(each.name)

    @property
    def has_batch(self) -> bool:
        return any(axis.symbol == "batch" for each in self.types for axis in each.axes)

    def convert(self, item: Any, name: str) -> Any:
        if isinstance(item, str) and "[" in item:
            return self.parse(item, name)
        if is_shape(item):
            return self.parse(str(list(item)), name)
        if type(item).__module__ == "numpy" and item.shape:
            item = torch.as_tensor(item)
        if isinstance(item, torch.Tensor):
            return self.describe(item, name)
        if isinstance(item, Mapping):
            return {key: self.convert(part, str(key)) for key, part in item.items()}
        if isinstance(item, (list, tuple)):
            parts = [self.convert(part, name) for part in item]
            return parts if isinstance(item, list) else tuple(parts)
        return item

    def describe(self, tensor: Any, name: str) -> InputType:
        """The first tensor's first axis is the batch, and so is any first axis of that size."""
        if tensor.dtype not in DTYPES:
            raise TraceError(
                f"the input `{name}` has the dtype `{tensor.dtype}`, which is not supported"
            )
        if is_channels_last(tensor):
            self.channels_last.append(tensor)
        axes = [Axis(size) for size in tensor.shape]
        if axes and self.batch in (None, tensor.shape[0]):
            self.batch, axes[0] = tensor.shape[0], Axis(1, "batch")
        described = InputType(name, tensor.dtype, axes)
        described.has_padding = described.is_attention_mask and not (tensor.is_meta or tensor.all())
        return described

    def parse(self, text: str, name: str) -> InputType:
        match = TYPE.fullmatch(text)
        if not match:
            raise TraceError(f"`{text}` is not a type such as `f32[-1, 3, 224, 224]`")
        word = match[2] or "f32"
        dtype = {short: each for each, short in DTYPES.items()}.get(
            word, getattr(torch, word, None)
        )
        if not isinstance(dtype, torch.dtype) or dtype not in DTYPES:
            raise TraceError(f"`{word}` is not a dtype; they are {', '.join(DTYPES.values())}")
        parts = match[3].strip().removesuffix(",").split(",") if match[3].strip() else []
        return InputType(match[1] or name, dtype, [self.parse_axis(each.strip()) for each in parts])

    def parse_axis(self, text: str) -> Axis:
        if text == "None":
            return Axis(1, "batch")
        if re.fullmatch(r"-?[1-9](_?[0-9])*", text):
            return Axis(abs(int(text)), "batch" if text.startswith("-") else None)
        match = SYMBOLIC.fullmatch(text)
        if not match or any(each and not each.strip("0_") for each in (match[1], match[3])):
            raise TraceError(f"`{text}` is not a size such as `224`, `-1` or `seq=512`")
        factor, symbol, size = (
            int(match[1] or 1),
            match[2],
            match[3] and int(match[3].replace("_", "")),
        )
        if symbol == "batch":
            self.batch = size or self.batch
        elif symbol in RESERVED | STATEMENT_WORDS:
            raise TraceError(f"`{symbol}` cannot name a dim")
        elif size and self.dims.get(symbol) not in (None, size):
            raise TraceError(f"the dim `{symbol}` is given two sizes")
        else:
            self.dims[symbol] = size or self.dims.get(symbol)
        return Axis(factor, symbol)

    def make(self, sizes: Mapping[str, int], cast: Any) -> tuple[Any, Any, Sequence[Any]]:
        """The arguments as meta tensors, and those tensors in the order of `types`."""
        tensors = {}
        for each in self.types:
            shape = [axis.factor * (sizes[axis.symbol] if axis.symbol else 1) for axis in each.axes]
            dtype = cast if cast and each.dtype.is_floating_point else each.dtype
            tensors[each] = torch.empty(shape, dtype=dtype, device="meta")
        args, kwargs = map_leaves(
            lambda item: tensors[item] if isinstance(item, InputType) else item,
            (self.args, self.kwargs),
        )
        return args, kwargs, list(tensors.values())


def is_shape(item: Any) -> bool:
    """A tuple of integers that starts with the batch, such as `(-1, 3, 224, 224)`."""
    return (
        isinstance(item, (tuple, list))
        and len(item) > 1
        and all(type(each) is int for each in item[1:])
        and (item[0] is None or (type(item[0]) is int and item[0] < 0))
    )
