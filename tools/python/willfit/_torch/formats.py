"""Reads `memory_format` off the strides of live tensors."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parameter import is_lazy

SETTING = "memory_format = channels_last"
MIXED = "only some weights are channels-last, and all are counted so"
VOLUMES = "`channels_last_3d` is not followed"


def is_channels_last(tensor: Any) -> bool | None:
    """None if the tensor has no such format, or has the same strides in both."""
    if is_lazy(tensor) or tensor.layout != torch.strided or tensor.dim() not in (4, 5):
        return None
    last = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    plain, laid_out = (
        torch.empty(tensor.shape, device="meta", memory_format=each).stride()
        for each in (torch.contiguous_format, last)
    )
    return None if plain == laid_out else bool(tensor.stride() == laid_out)


def format_of(weights: Iterable[Any], inputs: Iterable[Any] = ()) -> tuple[bool, str | None]:
    """Whether the setting is needed, and what it then misses. The `inputs` are channels-last."""
    found = {(each.dim(), last) for each in weights if (last := is_channels_last(each)) is not None}
    ranks = {rank for rank, last in found if last} | {each.dim() for each in inputs}
    if 5 in ranks:
        return False, VOLUMES
    if not ranks:
        return False, None
    if (5, False) in found:  # the setting is `model.to`, which would refuse those
        return False, "`channels_last` is not followed beside weights of rank 5"
    return True, MIXED if found >= {(4, True), (4, False)} else None
