"""Set Inductor up for a measurement, with or without building its kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile


def stand_in(_: AsyncCompile, parameters: list[str], _source: str) -> Callable[..., None]:
    """Writes zeros, which are valid indices for the library kernels that read them."""

    def kernel(*arguments: Any) -> None:
        for parameter, argument in zip(parameters, arguments, strict=True):
            if parameter.endswith("*") and not parameter.startswith("const "):
                argument.data.zero_()

    return kernel


def skip_kernel_builds() -> None:
    """The Python that Inductor writes around its kernels makes every allocation, and still runs.

    Tensors then hold wrong values, so a size that depends on them is wrong too.
    """
    AsyncCompile.cpp_pybinding = stand_in
    config.cpp.vec_isa_ok = True
    config.cpp.simdlen = 0  # scalar loops are quicker to write
    config.compile_threads = 1
    config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False
