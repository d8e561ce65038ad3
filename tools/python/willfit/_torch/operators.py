"""How a call of a PyTorch function is written in the language."""

import functools
import inspect
from typing import Any

import torch
from torch.nn import functional

from .graph import Code, Form, Statement, Value, leaves
from .text import literal
from .vocabulary import Signature, vocabulary
from .weightless import is_device

SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "lshift": "<<",
    "rshift": ">>",
}
UPDATES = ("+", "-", "*", "/", "//", "%", "**", "&", "|", "^")
PREFIXES = {"neg": "-", "__neg__": "-", "__invert__": "~"}
SYNONYMS = {
    "multiply": "mul",
    "divide": "div",
    "subtract": "sub",
    "negative": "neg",
    "absolute": "abs",
    "__abs__": "abs",
    "arccos": "acos",
    "arcsin": "asin",
    "arctan": "atan",
    "arctan2": "atan2",
    "greater": "gt",
    "less": "lt",
    "greater_equal": "ge",
    "fix": "trunc",
    "less_equal": "le",
    "not_equal": "ne",
    "swapdims": "transpose",
    "ravel": "flatten",
    "log_sigmoid": "logsigmoid",
    "expit": "sigmoid",
    "split_with_sizes": "split",
    "unsafe_chunk": "chunk",
    "unsafe_split": "split",
    "ger": "outer",
    "_threshold": "threshold",
    "vector_norm": "norm",
    "sgn": "sign",
    "resolve_conj": "conj_physical",
    "vdot": "dot",
    "_grouped_mm": "grouped_mm",
    **{f"max_pool{n}d_with_indices": f"max_pool{n}d" for n in (1, 2, 3)},
    **{f"adaptive_max_pool{n}d_with_indices": f"adaptive_max_pool{n}d" for n in (1, 2, 3)},
}
KEYWORD_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "ord": "p", "x": "input"}
# They change nothing that is counted.
IGNORED_KEYWORDS = ("device", "layout", "pin_memory", "generator", "non_blocking", "_stacklevel")
# `torch` has these with other parameters than `torch.nn.functional`, whose the language takes.
UNLIKE_FUNCTIONAL = ("batch_norm", "instance_norm", "embedding", "kl_div", "ctc_loss")


def name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", type(func).__name__)
    if name in ("__get__", "__set__"):
        descriptor = func.__self__
        return str(getattr(descriptor, "fget", descriptor).__name__)
    return name.removeprefix("linalg_").removeprefix("special_").removeprefix("fft_")


@functools.cache
def python_defaults(func: Any) -> dict[str, Any]:
    if not inspect.isfunction(func):
        return {}
    parameters = inspect.signature(func, follow_wrapped=False).parameters
    return {name: each.default for name, each in parameters.items()}


def significant(func: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A function written in Python passes on all its parameters, given or not."""
    defaults = python_defaults(func)
    return {
        KEYWORD_SYNONYMS.get(name, name): value
        for name, value in kwargs.items()
        if name not in IGNORED_KEYWORDS
        and value is not None
        and value is not torch.preserve_format
        and not (name == "memory_format" and name_of(func).endswith("_like"))
        and (name == "training" or name not in defaults or value != defaults[name])
    }


def as_operator(name: str, args: list[Any]) -> Statement | None:
    if name == "__getitem__":
        return Statement(Form.INDEX, "", args)
    if name == "__setitem__":
        return Statement(Form.STORE, "", args)
    if name in PREFIXES:
        return Statement(Form.OPERATOR, PREFIXES[name], args)
    stem, is_special = name.strip("_"), name.startswith("__")
    if len(args) != 2:
        return None
    if stem in SYMBOLS and (is_special or name == stem):
        return Statement(Form.OPERATOR, SYMBOLS[stem], args)
    if is_special and stem[0] == "r" and stem[1:] in SYMBOLS:
        return Statement(Form.OPERATOR, SYMBOLS[stem[1:]], args[::-1])
    symbol = SYMBOLS.get(stem.removeprefix("i") if is_special else stem)
    return Statement(Form.UPDATE, f"{symbol}=", args) if symbol in UPDATES else None


def fit(signature: Signature, args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Takes out of `kwargs` the defaults, and what the language takes only by position."""
    if signature.is_variadic:
        for name in ("size", "shape", "dims", "repeats"):
            if name in kwargs and name not in signature.defaults:
                args.append(kwargs.pop(name))
    for name, default in signature.defaults.items():
        if default and name != "training" and name in kwargs and literal(kwargs[name]) == default:
            del kwargs[name]
    return signature.accepts(len(args), kwargs)


def is_writable(item: Any) -> bool:
    return isinstance(item, (Value, Code)) or literal(item) is not None


def translate(func: Any, args: list[Any], kwargs: dict[str, Any]) -> Statement | None:
    """The arguments are described already. None if the language has no such call."""
    known = vocabulary()
    name = name_of(func)
    is_method = getattr(func, "__qualname__", "").startswith(("Tensor", "_TensorBase"))
    is_method |= getattr(torch.Tensor, name, None) is func
    is_functional = getattr(functional, name, None) is func or name == "log_sigmoid"
    is_functional |= name.endswith("_with_indices") or name == "_threshold"
    kwargs = significant(func, kwargs)
    if func.__name__ == "__get__":
        name = {"H": "T", "mH": "mT"}.get(name, name)
        return Statement(Form.ATTRIBUTE, name, args) if name in known.properties else None
    if name.endswith("_with_indices"):
        kwargs["return_indices"] = True
    if name == "vector_norm" and len(args) == 1:
        kwargs.setdefault("p", 2)
    if name == "repeat_interleave":  # only a hint
        kwargs.pop("output_size", None)
    if name == "to":
        args = [each for each in args if not (is_device(each) or isinstance(each, bool | None))]
        if len(args) == 1 and not kwargs:
            return Statement(Form.OPERATOR, "", args)
    if not args and "input" in kwargs:
        args = [kwargs.pop("input")]
    if not all(map(is_writable, leaves([args, kwargs]))):
        return None
    in_place = "_" if name.endswith("_") and not name.endswith("__") else ""
    stem = name.removesuffix(in_place)
    name = SYNONYMS.get(stem, stem) + in_place
    if is_method and not kwargs and (operator := as_operator(name, args)):
        return operator
    function, method = known.functions.get(name), known.methods.get(name)
    if name in UNLIKE_FUNCTIONAL and not is_functional:
        return None
    if method and (is_method or not function) and fit(method, args, kwargs):
        return Statement(Form.METHOD, name, args, kwargs)
    if function and fit(function, args, kwargs):
        if func.__name__.startswith("fft_"):
            return Statement(Form.FUNCTION, f"torch.fft.{name}", args, kwargs)
        is_functional = is_functional or not (hasattr(torch, name) or hasattr(torch.linalg, name))
        return Statement(Form.FUNCTION, f"{'F' if is_functional else 'torch'}.{name}", args, kwargs)
    return None
