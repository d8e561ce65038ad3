"""Runs a layer's own `call` on Keras's symbolic tensors, which leaves a graph of its parts."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from ._keras_tensorflow import symbolic_tensorflow

# Code that computes with an open size fails on None. It is then run twice, with a prime for each
# open axis, and the numbers that differ between the runs are those that depend on one. These are
# the primes of axis 0, 1 and so on; only the batch's may be large, as a table may bound a length.
PRIMES = (1009, 61, 67, 71, 73, 79)
OTHER_PRIMES = (1051, 83, 101, 109, 131, 137)


@dataclass
class Formula:
    """`factor` times the product of the open `axes`, plus `offset`."""

    axes: tuple[int, ...]
    factor: int
    offset: int


@dataclass
class Trace:
    inputs: list[Any]
    outputs: list[Any] = field(default_factory=list)
    # An input that is open on each axis, and the value in the other run of each size that varies.
    open_inputs: dict[int, Any] = field(default_factory=dict)
    varying: dict[int, int] = field(default_factory=dict)
    # The variable that each symbolic tensor stands for, by the tensor's id.
    weights: dict[int, Any] = field(default_factory=dict)
    # Keeps those tensors alive, so that their ids stay theirs.
    stand_ins: list[Any] = field(default_factory=list)

    def open_shape(self, tensor: Any) -> list[int | None]:
        return [None if size in self.varying else size for size in tensor.shape]

    def formula(self, size: int) -> Formula:
        found = []
        for degree in (1, 2, 3):
            for axes in itertools.combinations_with_replacement(self.open_inputs, degree):
                here, there = (
                    math.prod(each[axis] for axis in axes) for each in (PRIMES, OTHER_PRIMES)
                )
                factor, rest = divmod(self.varying[size] - size, there - here)
                if rest == 0:
                    found.append(Formula(axes, factor, size - factor * here))
        if not found:
            raise ValueError("a size depends on an open axis in a way that cannot be followed")
        return min(found, key=lambda each: abs(each.offset))


def trace_call(
    keras: Any, layer: Any, arguments: Any, shapes: list[list[int | None]], call: Any = None
) -> Trace:
    """`arguments` are `(args, kwargs)`, and `shapes` those of the tensors among them.

    `call` is traced in place of the layer's own.
    """
    try:
        return attempt(keras, layer, arguments, shapes, (), call)
    except Exception:
        if not any(None in shape for shape in shapes):
            raise
    trace, other = (
        attempt(keras, layer, arguments, shapes, each, call) for each in (PRIMES, OTHER_PRIMES)
    )
    values: dict[int, int] = {}
    for (size, is_used), (twin, _) in zip(
        sizes_in(keras, trace), sizes_in(keras, other), strict=True
    ):
        if values.setdefault(size, twin) != twin:
            raise ValueError(f"a size of {size} cannot be told from one that is open")
        if size != twin:
            trace.varying[size] = twin
            if is_used:
                trace.formula(size)
    return trace


def sizes_in(keras: Any, trace: Trace) -> Iterator[tuple[int, bool]]:
    """Each integer of a trace, and whether it is an argument rather than a size that follows."""
    for tensor in trace.inputs:
        yield from ((size, False) for size in tensor.shape)
    for node in nodes_of(trace):
        settings = {} if isinstance(node.operation, keras.Layer) else settings_of(node.operation)
        for item in keras.tree.flatten([node.arguments.args, node.arguments.kwargs, settings]):
            if isinstance(item, slice):
                numbers = [item.start, item.stop, item.step]
            else:
                numbers = list(getattr(item, "shape", [item]))
            yield from ((each, maker_of(item) is None) for each in numbers if type(each) is int)
        for tensor in node.outputs:
            yield from ((size, False) for size in tensor.shape if size is not None)


def attempt(
    keras: Any,
    layer: Any,
    arguments: Any,
    shapes: list[list[int | None]],
    primes: tuple[int, ...],
    call: Any,
) -> Trace:
    trace = Trace([])

    def replace(item: Any) -> Any:
        if not isinstance(item, keras.KerasTensor):
            return item
        shape = shapes[len(trace.inputs)]
        filled = [size or (primes[axis] if primes else None) for axis, size in enumerate(shape)]
        tensor = keras.Input(batch_shape=filled, dtype=item.dtype, name="inputs")
        trace.inputs.append(tensor)
        for axis, size in enumerate(shape):
            if size is None:
                trace.open_inputs.setdefault(axis, tensor)
        return autocast(keras, layer, tensor)

    leaves = [replace(item) for item in keras.tree.flatten(arguments)]
    args, kwargs = keras.tree.pack_sequence_as(arguments, leaves)
    with (
        symbolic_weights(keras, layer, trace),
        symbolic_constants(keras),
        symbolic_tensorflow(keras),
    ):
        if call:
            result = call(*args, **kwargs)
        elif isinstance(layer, keras.Sequential):
            result = args[0] if args else kwargs["inputs"]
            for part in layer.layers:
                result = part(result)
        else:
            # Keras passes `training` on only to a `call` that takes it.
            if not getattr(layer, "_call_has_training_arg", True):
                kwargs.pop("training", None)
            result = layer.call(*args, **kwargs)
    trace.outputs = [each for each in keras.tree.flatten(result) if each is not None]
    if not trace.outputs or any(maker_of(each) is None for each in trace.outputs):
        raise ValueError("a result does not depend on the inputs")
    for node in nodes_of(trace):
        sizes = [getattr(node.operation, key, ()) for key in ("newshape", "shape", "repeats")]
        if any(isinstance(each, (tuple, list)) and None in each for each in sizes):
            raise ValueError("a size is open")
    return trace


def autocast(keras: Any, layer: Any, tensor: Any) -> Any:
    is_cast = (
        layer.autocast
        and not isinstance(layer, keras.Model)
        and "float" in tensor.dtype
        and tensor.dtype != layer.compute_dtype
    )
    return keras.ops.cast(tensor, layer.compute_dtype) if is_cast else tensor


@contextlib.contextmanager
def symbolic_weights(keras: Any, layer: Any, trace: Trace) -> Iterator[None]:
    """Arithmetic on a variable alone would run at once, and leave no trace."""
    stand_ins = {}
    for name, value in vars(layer).items():
        if isinstance(value, keras.Variable):
            tensor = keras.KerasTensor(value.shape, value.dtype)
            trace.weights[id(tensor)] = value
            trace.stand_ins.append(tensor)
            is_mixed = layer.compute_dtype != value.dtype and "float" in value.dtype
            stand_ins[name] = keras.ops.cast(tensor, layer.compute_dtype) if is_mixed else tensor
    originals = {name: vars(layer)[name] for name in stand_ins}
    vars(layer).update(stand_ins)
    try:
        yield
    finally:
        vars(layer).update(originals)


@contextlib.contextmanager
def symbolic_constants(keras: Any) -> Iterator[None]:
    """A layer that is called on a constant, as a position embedding is, must leave a trace too."""
    call = keras.Layer.__call__
    depth = 0

    def lift(item: Any) -> Any:
        is_constant = keras.ops.is_tensor(item) or type(item).__name__ == "ndarray"
        if not is_constant or isinstance(item, keras.KerasTensor):
            return item
        return keras.KerasTensor(item.shape, keras.backend.standardize_dtype(item.dtype))

    def traced_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        # Deeper calls are Keras's own, by which it finds the shape of the result.
        if depth == 0:
            args, kwargs = keras.tree.map_structure(lift, (args, kwargs))
        depth += 1
        try:
            return call(self, *args, **kwargs)
        finally:
            depth -= 1

    with mock.patch.object(keras.Layer, "__call__", traced_call):
        yield


def settings_of(operation: Any) -> dict[str, Any]:
    """Keras has no config for an operation that holds more than plain values."""
    try:
        return dict(operation.get_config())
    except NotImplementedError:
        parameters = inspect.signature(type(operation).__init__).parameters
        return {name: getattr(operation, name) for name in parameters if hasattr(operation, name)}


def maker_of(tensor: Any) -> Any:
    """The node of the graph that makes `tensor`. A weight or a constant has none."""
    operation, index, _ = getattr(tensor, "_keras_history", None) or (None, 0, 0)
    return None if operation is None else operation._inbound_nodes[index]


def nodes_of(trace: Trace) -> list[Any]:
    """What the outputs depend on, each node after those that it reads, without the inputs."""
    seen = {id(maker_of(each)) for each in trace.inputs} | {id(None)}
    ordered = []
    pending = [(maker_of(each), False) for each in reversed(trace.outputs)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            ordered.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            pending.append((node, True))
            pending += [(maker_of(each), False) for each in reversed(node.input_tensors)]
    return ordered
