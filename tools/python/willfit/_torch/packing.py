"""Packed sequences. Their lengths are data, so every sequence is taken to be whole."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn.utils import rnn

from .graph import Form, Statement
from .recorder import Recorder


def empty(*shape: int, dtype: Any = torch.long) -> Any:
    return torch.empty(shape, dtype=dtype, device="meta")


def steps_and_batch(packed: Any) -> tuple[int, int]:
    return len(packed.batch_sizes), len(packed.data) // len(packed.batch_sizes)


def as_operand(recorder: Recorder, item: Any) -> Any:
    """A packed sequence is put together anew for each use, and a tensor stands for that."""
    if not isinstance(item, rnn.PackedSequence):
        return item
    parts = recorder.describe(list(item if item.sorted_indices is not None else item[:2]))
    whole = empty(0)
    recorder.bind(
        recorder.add(Statement(Form.FUNCTION, "nn.utils.rnn.PackedSequence", parts)), whole
    )
    return whole


def record(recorder: Recorder, name: str, args: list[Any], kwargs: Any, result: Any) -> Any:
    if not recorder.is_paused:
        operands = [as_operand(recorder, each) for each in args]
        given, named = recorder.describe((operands, kwargs))
        statement = Statement(Form.FUNCTION, f"nn.utils.rnn.{name}", given, named)
        recorder.bind(recorder.add(statement), result)
    return result


def pack_padded_sequence(
    recorder: Recorder,
    input: Any,
    lengths: Any,
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> Any:
    steps, batch, *features = (input.transpose(0, 1) if batch_first else input).shape
    orders = [None if enforce_sorted else empty(batch) for _ in range(2)]
    data = empty(steps * batch, *features, dtype=input.dtype)
    # A list has an item for each sample, and so would tie the model to this batch.
    args = [input, lengths if isinstance(lengths, torch.Tensor) else None]
    options = {"batch_first": batch_first, "enforce_sorted": enforce_sorted}
    packed = rnn.PackedSequence._make([data, empty(steps), *orders])
    return record(recorder, "pack_padded_sequence", args, options, packed)


def pad_packed_sequence(
    recorder: Recorder,
    sequence: Any,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> Any:
    steps, batch = steps_and_batch(sequence)
    options: dict[str, Any] = {"batch_first": batch_first}
    if total_length is not None:
        steps = options["total_length"] = total_length
    padded = empty(steps, batch, *sequence.data.shape[1:], dtype=sequence.data.dtype)
    result = (padded.transpose(0, 1).detach() if batch_first else padded, empty(batch))
    return record(recorder, "pad_packed_sequence", [sequence], options, result)


def on_padded(layer: Any, run: Callable[..., Any], packed: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls a recurrent layer for its shapes. The result has the data alone of a packed output."""
    with torch._C.DisableTorchFunction():
        steps, batch = steps_and_batch(packed)
        shape = (batch, steps) if layer.batch_first else (steps, batch)
        padded = empty(*shape, packed.data.shape[1], dtype=packed.data.dtype)
    output, state = run((padded, *args), kwargs)
    with torch._C.DisableTorchFunction():
        return (empty(steps * batch, output.shape[2], dtype=output.dtype), None, None, None), state


@contextlib.contextmanager
def recording(recorder: Recorder, divert: Callable[..., Any]) -> Iterator[None]:
    """Modules import the two functions by name, so it is their code that is replaced."""
    with contextlib.ExitStack() as stack:
        for ours in (pack_padded_sequence, pad_packed_sequence):
            theirs = getattr(rnn, ours.__name__)
            original = types.FunctionType(theirs.__code__, vars(rnn), None, theirs.__defaults__)
            hook = f"_traced_{ours.__name__}"
            diverted = divert(original, functools.partial(unseen, ours, recorder))
            stack.enter_context(mock.patch.object(rnn, hook, diverted, create=True))
            stack.callback(setattr, theirs, "__code__", theirs.__code__)
            theirs.__code__ = eval(f"lambda *args, **kwargs: {hook}(*args, **kwargs)").__code__
        yield


def unseen(func: Any, recorder: Recorder, _original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return func(recorder, *args, **kwargs)
