"""A model that branches on its dtype, as T5 does, is traced in each."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .._errors import TraceError
from .._torch.text import DTYPE_PROBE, DTYPES, quoted
from .._torch.tree import Tree
from .building import kept_in_f32

Traces = TypeVar("Traces")


def in_each_dtype(
    tree: Tree, first: Any, trace: Callable[[Any], tuple[Traces, bool]]
) -> tuple[dict[str, Traces], list[str]]:
    """The traces by the condition under which they hold, and a `require` for each that failed.

    `trace` also says whether the operators change with the dtype, for which None is f32.
    """

    def trace_in(dtype: Any) -> tuple[Traces, bool]:
        tree.uncast = kept_in_f32(tree.root.module, dtype)
        return trace(dtype)

    traces, branches = trace_in(first)
    if not branches:
        return {"True": traces}, []
    found, requirements = {}, []
    for dtype in (torch.float16, torch.bfloat16, None):
        name = DTYPES[dtype or torch.float32]
        try:
            condition = f"{DTYPE_PROBE}.dtype == {name}" if dtype else "True"
            found[condition] = traces if dtype == first else trace_in(dtype)[0]
        except TraceError as error:
            reason = quoted(" ".join(f"{name} was not traced: {error}".split()))
            requirements.append(f"require {DTYPE_PROBE}.dtype != {name}, {reason}")
    return found, requirements
