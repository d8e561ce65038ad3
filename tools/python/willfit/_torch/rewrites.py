"""Functions that the language lacks and that PyTorch composes of others, composed likewise here."""

import functools
import inspect
import itertools
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

RANDOM_FILLS = ("exponential_", "random_", "log_normal_", "cauchy_", "geometric_")


def diff(x: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if prepend is not None or append is not None:
        x = torch.cat([each for each in (prepend, x, append) if each is not None], dim)
    for _ in range(n):
        length = x.shape[dim] - 1
        x = x.narrow(dim, 1, length) - x.narrow(dim, 0, length)
    return x


def tensor_split(x: Any, indices: Any = (), dim: int = 0, sections: int | None = None) -> Any:
    size, parts = x.shape[dim], sections or indices
    if isinstance(parts, int):
        return x.split([(size + parts - 1 - index) // parts for index in range(parts)], dim)
    return x.split([end - start for start, end in itertools.pairwise([0, *parts, size])], dim)


def take_along_dim(x: Any, indices: Any, dim: int) -> Any:
    shape = list(x.shape)
    shape[dim] = indices.shape[dim]
    return x.gather(dim, indices.expand(shape))


def broadcast_tensors(tensors: Any) -> Any:
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    return tuple(each.expand(shape) for each in tensors)


def layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float, *_: Any) -> Any:
    return functional.layer_norm(x, shape, weight, bias, eps)


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float, *_: Any) -> Any:
    return functional.group_norm(x, groups, weight, bias, eps)


def batch_norm(x: Any, weight: Any, bias: Any, mean: Any, var: Any, *rest: Any) -> Any:
    return functional.batch_norm(x, mean, var, weight, bias, *rest[:3])


def weight_norm(v: Any, g: Any, dim: int = 0) -> Any:
    others = [axis for axis in range(v.dim()) if axis != dim or dim == -1]
    return v * (g / v.norm(2, others, True))


def tensordot(a: Any, b: Any, summed_a: Any, summed_b: Any, out: None = None) -> Any:
    rest_a = [axis for axis in range(a.dim()) if axis not in [each % a.dim() for each in summed_a]]
    rest_b = [axis for axis in range(b.dim()) if axis not in [each % b.dim() for each in summed_b]]
    inner = math.prod(a.shape[axis] for axis in summed_a)
    left = a.permute(*rest_a, *summed_a).reshape(-1, inner)
    right = b.permute(*summed_b, *rest_b).reshape(inner, -1)
    return left.mm(right).reshape([a.shape[i] for i in rest_a] + [b.shape[i] for i in rest_b])


def cov(x: Any, *, correction: int = 1) -> Any:
    rows = x if x.dim() > 1 else x.unsqueeze(0)
    centred = rows - rows.mean(1, keepdim=True)
    return (centred.mm(centred.t()) / (rows.shape[1] - correction)).squeeze()


def corrcoef(x: Any) -> Any:
    covariance = cov(x)
    deviation = covariance.diagonal().sqrt()
    return (covariance / deviation.unsqueeze(1) / deviation.unsqueeze(0)).clamp(-1, 1)


def fill_diagonal(x: Any, value: Any) -> Any:
    x.diagonal().fill_(value)
    return x


def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, dtype: Any = None, **_: Any) -> Any:
    if size is not None:
        return torch.randn(size, dtype=dtype)
    return torch.randn_like(mean if isinstance(mean, torch.Tensor) else std)


def activation_in_place(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(functional, name)(*args, **kwargs, inplace=True)


REWRITES: dict[str, Callable[..., Any]] = {
    "diff": diff,
    "tensor_split": tensor_split,
    "take_along_dim": take_along_dim,
    "broadcast_tensors": broadcast_tensors,
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "_weight_norm": weight_norm,
    "embedding": lambda weight, indices, *_: functional.embedding(indices, weight),
    "var_mean": lambda x, dim=None, *args, **kwargs: (
        x.var(dim, *args, **kwargs),
        x.mean(dim, keepdim=kwargs.get("keepdim", args[1:] == (True,))),
    ),
    "std_mean": lambda x, dim=None, *args, **kwargs: (
        x.std(dim, *args, **kwargs),
        x.mean(dim, keepdim=kwargs.get("keepdim", args[1:] == (True,))),
    ),
    "hstack": lambda tensors: torch.cat(tensors, min(1, tensors[0].dim() - 1)),
    "vstack": lambda tensors: (torch.cat if tensors[0].dim() > 1 else torch.stack)(tensors),
    "atleast_1d": lambda x: x if x.dim() else x.unsqueeze(0),
    "fliplr": lambda x: x.flip(1),
    "flipud": lambda x: x.flip(0),
    "rsub": lambda x, other: other - x,
    "positive": lambda x: x,
    "tensordot": tensordot,
    "cov": cov,
    "corrcoef": corrcoef,
    "trace": lambda x: x.diagonal().sum(),
    "argwhere": lambda x: x.nonzero(),
    "count_nonzero": lambda x, dim=None: (x != 0).sum(dim),
    "fill_diagonal_": fill_diagonal,
    "normal": normal,
    "_is_all_true": lambda x: x.all(),
    "_is_any_true": lambda x: x.any(),
    **dict.fromkeys(RANDOM_FILLS, lambda x, *_, **__: x.uniform_()),
    "detach_": lambda x: x.detach(),
    "constant_pad_nd": lambda x, pad, value=0: functional.pad(x, pad, value=value),
    "new": lambda x, *size: x.new_empty(*size) if size else x.new_empty(0),
    "new_tensor": lambda x, data, dtype=None, **_: torch.tensor(data, dtype=dtype or x.dtype),
    "scalar_tensor": lambda value, **kwargs: torch.full((), float(value), **kwargs),
    "index_put_": lambda x, indices, values, accumulate=False: x.__setitem__(indices, values) or x,
    **{f"{name}_": activation_in_place(name) for name in ("leaky_relu", "elu", "hardtanh", "selu")},
}


@functools.cache
def opened(func: Any) -> Callable[..., Any] | None:
    """A function of PyTorch's that is written in Python, made to run its body under a mode."""
    if not inspect.isfunction(func) or "handle_torch_function" not in func.__code__.co_names:
        return None
    checks = [name for name in func.__globals__ if name.startswith("has_torch_function")]
    scope = func.__globals__ | dict.fromkeys(checks, lambda *_: False)
    body = types.FunctionType(func.__code__, scope, None, func.__defaults__, func.__closure__)
    body.__kwdefaults__ = func.__kwdefaults__
    return body


def rewrite_for(func: Any, name: str, args: Any, kwargs: Any) -> Callable[..., Any] | None:
    if name not in REWRITES or (inspect.isfunction(func) and opened(func)):
        return opened(func)
    try:
        inspect.signature(REWRITES[name]).bind(*args, **kwargs)
    except TypeError:
        return None
    return REWRITES[name]
