"""The results of the operators whose kernels read data, and so do not run on meta tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def ctc_loss(log_probs: Any, *_: Any, reduction: str = "mean", **__: Any) -> Any:
    return log_probs.new_empty(log_probs.shape[1:-1] if reduction == "none" else ())


def gaussian_nll_loss(input: Any, target: Any, *_: Any, reduction: str = "mean", **__: Any) -> Any:
    return input - target if reduction == "none" else input.new_empty(())


def segment_reduce(
    data: Any, reduce: str, *, lengths: Any = None, offsets: Any = None, axis: int = 0, **_: Any
) -> Any:
    shape = list(data.shape)
    shape[axis] = lengths.shape[-1] if offsets is None else offsets.shape[-1] - 1
    return data.new_empty(shape)


def istft(
    spectrum: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    whole = n_fft + (hop_length or n_fft // 4) * (spectrum.shape[-1] - 1)
    samples = length or whole - 2 * (n_fft // 2 if center else 0)
    dtype = spectrum.dtype if return_complex else spectrum.dtype.to_real()
    return spectrum.new_empty(*spectrum.shape[:-2], samples, dtype=dtype)


SHAPE_RULES: dict[Any, Callable[..., Any]] = {
    functional.ctc_loss: ctc_loss,
    functional.gaussian_nll_loss: gaussian_nll_loss,
    **dict.fromkeys((torch._sample_dirichlet, torch._standard_gamma), torch.empty_like),
    torch.segment_reduce: segment_reduce,
    torch.istft: istft,
    torch.Tensor.istft: istft,
}
