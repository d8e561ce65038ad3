"""Operators whose sizes follow from data, in terms of others whose sizes do not.

Each rule is passed the recorder first, and gives None for a call that it leaves as it is.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch

from .recorder import ScriptRecorder


def contents(recorder: ScriptRecorder, tensor: Any) -> list[int]:
    """Empty if they are unknown."""
    with torch._C.DisableTorchFunction():
        known = recorder.contents.of(tensor) or [tensor] * (not tensor.is_meta)
        return known[0].flatten().tolist() if known else []


def integers(*shape: Any) -> Any:
    return torch.empty(shape, dtype=torch.long, device="cuda")


def bincount(recorder: ScriptRecorder, input: Any, weights: Any = None, minlength: int = 0) -> Any:
    if minlength:
        recorder.notes[f"`bincount` at {recorder.places.here()} gives `minlength` bins"] = None
    elif seen := contents(recorder, input):
        recorder.doubt_size()
        minlength = max(seen) + 1
    else:
        return None
    return integers(minlength) if weights is None else weights.new_empty(minlength)


def unique(
    recorder: ScriptRecorder,
    input: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    recorder.notes[f"all items at {recorder.places.here()} are taken to be unique"] = None
    count = input.numel() if dim is None else input.shape[dim]
    order = integers(2, count)  # a GPU sorts them, and marks where they change
    results = [input.new_empty(count if dim is None else input.shape)]
    if return_inverse:
        results.append(integers(*input.shape) if dim is None else integers(count))
    if return_counts:
        results.append(integers(count))
    del order
    return tuple(results) if results[1:] else results[0]


def repeat_interleave(
    recorder: ScriptRecorder,
    input: Any,
    repeats: Any = None,
    dim: int | None = None,
    output_size: int | None = None,
) -> Any:
    counts = input if repeats is None else repeats
    if not isinstance(counts, torch.Tensor) or counts.numel() == 1:
        return None
    if output_size is None:
        if not (seen := contents(recorder, counts)):
            return None
        recorder.doubt_size()
        output_size = sum(seen)
    indices = integers(output_size)
    if repeats is None:
        return indices
    return (input.flatten() if dim is None else input).index_select(dim or 0, indices)


def is_listing(item: Any) -> bool:
    if isinstance(item, (list, range)):
        is_mask = any(isinstance(each, bool) for each in item)
        return len(item) > 1 and not is_mask and all(isinstance(each, Integral) for each in item)
    return type(item).__name__ == "ndarray" and item.ndim > 0 and item.dtype.kind == "i"


def select(_: ScriptRecorder, tensor: Any, index: Any, *stored: Any) -> Any:
    """A list with an item for each sample would tie the step to this batch."""
    parts = index if isinstance(index, tuple) else (index,)
    if not any(map(is_listing, parts)):
        return None
    index = tuple(torch.tensor(x, device="cuda") if is_listing(x) else x for x in parts)
    if not stored:
        return tensor[index]
    tensor[index] = stored[0]
    return tensor


def ctc_loss(_: ScriptRecorder, scores: Any, targets: Any, *lengths: Any, **options: Any) -> Any:
    """Likewise for lists of lengths. The longest target sets a size, so the targets show it."""
    if not any(isinstance(each, (list, tuple)) and each[1:] for each in lengths):
        return None
    is_listed = isinstance(lengths[1], (list, tuple))
    if targets.dim() == 1 and is_listed:
        targets = targets[:1].expand(len(lengths[1]), max(lengths[1]))
    stand_in = integers(scores.shape[1])
    return torch.nn.functional.ctc_loss(scores, targets, stand_in, stand_in, **options)


RULES: dict[str, Callable[..., Any]] = {
    "bincount": bincount,
    "unique": unique,
    "unique_consecutive": unique,
    "repeat_interleave": repeat_interleave,
    "__getitem__": select,
    "__setitem__": select,
    "ctc_loss": ctc_loss,
}
