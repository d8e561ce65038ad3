"""Writes a live Keras 3 model as a Functional config, in which each custom layer is a model.

Keys that begin with `traced_`, and the class `__weight__`, add what Keras's own format lacks.
"""

import inspect
import warnings
from dataclasses import dataclass, field
from typing import Any

from ._errors import TraceError, WillfitWarning
from ._keras_step import Effect, TrainStep
from ._keras_trace import Formula, Trace, maker_of, nodes_of, settings_of, trace_call

Json = dict[str, Any]


@dataclass
class InputType:
    # A size is a number, None, or a named dim.
    sizes: list[Any]
    dtype: str

    def make(self, keras: Any) -> Any:
        shape = [size if isinstance(size, int) else None for size in self.sizes]
        return keras.Input(shape[1:], batch_size=shape[0], dtype=self.dtype)


@dataclass(eq=False)
class Name:
    """Of one layer. It is settled last, when it is known which layers several models share."""

    text: str
    entries: list[Json] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text


def is_builtin(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras.") and type(layer).__name__ != "Lambda"


def is_functional(layer: Any) -> bool:
    return bool(type(layer).call.__qualname__ == "Functional.call")


def with_input_types(root: Json, types: list[InputType]) -> Json:
    # Each graph lists its inputs first.
    for entry, each in zip(root["config"]["layers"], types, strict=False):
        entry["config"].update(batch_shape=each.sizes, dtype=each.dtype)
    return root


class Recording:
    def __init__(self, keras: Any) -> None:
        self.keras = keras
        self.names: dict[Any, Name] = {}
        self.graphs: list[Graph] = []
        # The ids of the variables that some layer of the config accounts for.
        self.counted: set[int] = set()
        self.translations: dict[Any, Json] = {}

    def record(self, model: Any, types: Any, follows_step: bool = False) -> Json:
        nodes = [
            (each, len(each))
            for layer in model._flatten_layers()
            for each in (layer._inbound_nodes, layer._outbound_nodes)
        ]
        try:
            root = (self.record_step if follows_step else self.record_root)(model, types)
        finally:
            # Otherwise `layer.output` would become ambiguous.
            for each, length in nodes:
                del each[length:]
        root["traced_weights"] += self.claim(model.weights)
        self.settle_names()
        return root

    def record_root(self, model: Any, types: Any) -> Json:
        keras = self.keras
        if types is None:
            types = self.known_types(model)
        flat = keras.tree.flatten(types)
        if is_functional(model):
            if len(flat) != len(model.inputs):
                raise TraceError(f"`{model.name}` has {len(model.inputs)} inputs, not {len(flat)}")
            if isinstance(types, dict) and set(types) == {each.name for each in model.inputs}:
                flat = [types[each.name] for each in model.inputs]
            root = self.model_entry(model, Trace(model.inputs, model.outputs))
        else:
            inputs = keras.tree.map_structure(lambda each: each.make(keras), types)
            outputs = keras.tree.flatten(self.call(model, inputs))
            # The call may have reordered them.
            typed = dict(zip(map(id, keras.tree.flatten(inputs)), flat, strict=True))
            tensors = maker_of(outputs[0]).input_tensors
            flat = [typed[id(each)] for each in tensors]
            root = self.model_entry(model, Trace(tensors, outputs))
            if (only := root["config"]["layers"][-1])["class_name"] == "Functional":
                root = only
        return with_input_types(root, flat)

    def record_step(self, model: Any, types: Any) -> Json:
        """`types` are those of the `data` that the model's `train_step` is given."""
        keras = self.keras
        if types is None:
            types = self.known_types(model)
        data = keras.tree.map_structure(lambda each: each.make(keras), types)
        shapes = [list(each.shape) for each in keras.tree.flatten(data)]
        step = TrainStep(keras, model)
        trace = trace_call(keras, model, ((data,), {}), shapes, step)
        root = self.model_entry(model, trace)
        graph = self.graphs[0]
        root["traced_effects"] = [
            {**each.entry, "owners": graph.owners(each)} for each in step.effects
        ]
        return with_input_types(root, keras.tree.flatten(types))

    @staticmethod
    def call(model: Any, inputs: Any) -> Any:
        """Several inputs are one argument, as is Keras's habit, unless `call` takes them apart."""
        parameters = inspect.signature(model.call).parameters
        if isinstance(inputs, dict) and set(inputs) <= set(parameters):
            return model(**inputs)
        required = [
            name
            for name, each in parameters.items()
            if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        is_spread = isinstance(inputs, list) and len(set(required) - {"training", "mask"}) > 1
        return model(*inputs) if is_spread else model(inputs)

    def known_types(self, model: Any) -> Any:
        if getattr(model, "inputs", None):
            types = [InputType(list(each.shape), each.dtype) for each in model.inputs]
            return types[0] if len(types) == 1 else types
        shape = (model.get_build_config() or {}).get("input_shape")
        if shape is None:
            raise TraceError(f"`{model.name}` does not know its inputs; pass `inputs`")
        return self.keras.tree.map_shape_structure(
            lambda each: InputType([None, *each[1:]], model.input_dtype), shape
        )

    def claim(self, variables: Any) -> list[Json]:
        """Describes those variables that nothing accounts for yet."""
        described = []
        for variable in variables:
            if id(variable) not in self.counted:
                described.append(
                    {
                        "name": f"{variable.name}#{len(self.counted)}",
                        "shape": list(variable.shape),
                        "dtype": variable.dtype,
                        "trainable": variable.trainable,
                    }
                )
                self.counted.add(id(variable))
        return described

    def model_entry(self, layer: Any, trace: Trace) -> Json:
        graph = Graph(self, trace)
        self.graphs.append(graph)
        return {
            "class_name": "Functional",
            "config": {"name": layer.name, **graph.config()},
            "traced_weights": graph.weights,
        }

    def layer_entry(self, node: Any, trace: Trace) -> tuple[Any, Json]:
        """A key that tells one translation of the node's layer from another, and that one."""
        keras, layer = self.keras, node.operation
        is_traced = not is_functional(layer) and (
            not is_builtin(layer) or isinstance(layer, keras.Sequential)
        )
        arguments = (node.arguments.args, node.arguments.kwargs)
        shapes = [trace.open_shape(each) for each in node.input_tensors]
        key: Any = id(layer)
        if is_traced:
            leaves = keras.tree.flatten(arguments)
            call = str([shapes, [each for each in leaves if isinstance(each, (int, str))]])
            # A trace holds only for the sizes that it was made with.
            if key in self.translations and self.translations[key]["traced_for"] != call:
                key = (key, call)
        if key not in self.translations:
            if is_functional(layer):
                entry = self.model_entry(layer, Trace(layer.inputs, layer.outputs))
            elif is_traced:
                entry = {**self.traced_entry(layer, arguments, shapes), "traced_for": call}
            else:
                entry = self.builtin_entry(layer)
            self.translations[key] = entry
        return key, self.translations[key]

    def builtin_entry(self, layer: Any) -> Json:
        try:
            entry = self.keras.saving.serialize_keras_object(layer)
        except (NotImplementedError, TypeError):
            # It wraps a custom layer that has no config.
            return self.placeholder_entry(layer)
        return {**entry, "traced_weights": self.claim(layer.weights)}

    def placeholder_entry(self, layer: Any) -> Json:
        return {
            "module": None,
            "class_name": type(layer).__name__,
            "config": {},
            "traced_weights": self.claim(layer.weights),
        }

    def traced_entry(self, layer: Any, arguments: Any, shapes: list[list[int | None]]) -> Json:
        try:
            trace = trace_call(self.keras, layer, arguments, shapes)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            message = f"`{layer.name}` cannot be traced, and becomes a placeholder: {cause}"
            warnings.warn(message, WillfitWarning, stacklevel=2)
            return self.placeholder_entry(layer)
        entry = self.model_entry(layer, trace)
        if not isinstance(layer, self.keras.Sequential) and type(layer).__name__ != "Lambda":
            entry["traced_class"] = type(layer).__name__
        return entry

    def settle_names(self) -> None:
        """A name is unique in its model, and a shared layer's in the whole file."""
        everywhere = list(self.names.values())
        for index, name in enumerate(everywhere):
            if len(name.entries) > 1:
                for entry in name.entries:
                    entry["shared_object_id"] = index
                while any(other.text == name.text and other is not name for other in everywhere):
                    name.text += "_shared"
        for graph in self.graphs:
            taken: set[str] = set()
            for name in sorted(graph.entries, key=lambda each: -len(each.entries)):
                stem, count = name.text, 0
                while name.text in taken:
                    count += 1
                    name.text = f"{stem}_{count}"
                taken.add(name.text)


class Graph:
    """The layers of one trace, each with its calls."""

    def __init__(self, recording: Recording, trace: Trace) -> None:
        self.recording = recording
        self.keras = recording.keras
        self.trace = trace
        self.entries: dict[Name, Json] = {}
        self.weights: list[Json] = []
        self.weight_names: dict[int, str] = {}
        # The layer and the number of each call, by its node's id.
        self.calls: dict[int, tuple[Name, int]] = {}

    def config(self) -> Json:
        for tensor in self.trace.inputs:
            config = {"batch_shape": self.trace.open_shape(tensor), "dtype": tensor.dtype}
            name = Name(maker_of(tensor).operation.name)
            self.entries[name] = {"class_name": "InputLayer", "name": name, "config": config}
            self.calls[id(maker_of(tensor))] = (name, 0)
        for node in nodes_of(self.trace):
            is_layer = isinstance(node.operation, self.keras.Layer)
            self.calls[id(node)] = self.add_layer(node) if is_layer else self.add_operation(node)
        return {
            "layers": list(self.entries.values()),
            "input_layers": [self.history(each) for each in self.trace.inputs],
            "output_layers": [self.history(each, is_output=True) for each in self.trace.outputs],
        }

    def owners(self, effect: Effect) -> list[Any]:
        """The names of the layers and weights that hold the effect's variables."""
        wanted = {id(each) for each in effect.variables}
        names: list[Any] = [name for key, name in self.weight_names.items() if key in wanted]
        for node in nodes_of(self.trace):
            held = {id(each) for each in getattr(node.operation, "trainable_weights", ())}
            if held & wanted and (name := self.calls[id(node)][0]) not in names:
                names.append(name)
        if wanted and not names:
            raise ValueError("it trains variables that it does not use")
        return names

    def history(self, tensor: Any, is_output: bool = False) -> list[Any]:
        name, number = self.calls[id(maker_of(tensor))]
        # Keras numbers a nested model's calls from 1 in this one place.
        number += is_output and self.entries[name]["class_name"] == "Functional"
        return [name, number, tensor._keras_history.tensor_index]

    def add_layer(self, node: Any) -> tuple[Name, int]:
        key, translation = self.recording.layer_entry(node, self.trace)
        if translation["class_name"] == "Functional":
            tensors = node.input_tensors
            if is_functional(node.operation):
                tensors = tensors[: len(node.operation.inputs)]
            call = {"args": self.encode(tensors), "kwargs": {}}
        else:
            call = {
                "args": self.encode(node.arguments.args),
                "kwargs": {key: self.encode(each) for key, each in node.arguments.kwargs.items()},
            }
        name = self.recording.names.setdefault(key, Name(node.operation.name))
        if name not in self.entries:
            outputs = [self.tensor(each, ["", 0, 0]) for each in node.outputs]
            entry = {**translation, "name": name, "inbound_nodes": [], "traced_outputs": outputs}
            self.entries[name] = entry
            name.entries.append(entry)
        self.entries[name]["inbound_nodes"].append(call)
        return name, len(self.entries[name]["inbound_nodes"]) - 1

    def add_operation(self, node: Any) -> tuple[Name, int]:
        operation = node.operation
        settings = {**settings_of(operation), **node.arguments.kwargs}
        call = {
            "args": self.encode(node.arguments.args),
            "kwargs": {key: self.encode(each) for key, each in settings.items()},
        }
        name = self.add_call(type(operation).__name__, call)
        self.entries[name]["module"] = type(operation).__module__
        self.entries[name]["traced_outputs"] = [
            self.tensor(each, ["", 0, 0]) for each in node.outputs
        ]
        return name, 0

    def add_call(self, operation: str, call: Json) -> Name:
        name = Name(f"{operation.lower()}_op{len(self.entries)}")
        self.entries[name] = {
            "module": "keras.ops",
            "class_name": operation,
            "name": name,
            "config": {},
            "inbound_nodes": [call],
        }
        return name

    def compute(self, operation: str, *arguments: Any) -> list[Any]:
        """Adds an operation that the trace lacks, and refers to its result."""
        return [self.add_call(operation, {"args": list(arguments)}), 0, 0]

    def tensor(self, tensor: Any, history: list[Any]) -> Json:
        shape = self.trace.open_shape(tensor)
        config = {"shape": shape, "dtype": tensor.dtype, "keras_history": history}
        return {"class_name": "__keras_tensor__", "config": config}

    def encode(self, value: Any) -> Any:
        if isinstance(value, dict):
            return [self.encode(value[key]) for key in sorted(value)]
        if isinstance(value, (tuple, list)):
            return [self.encode(each) for each in value]
        if isinstance(value, slice):
            bounds = {key: self.encode(getattr(value, key)) for key in ("start", "stop", "step")}
            return {"class_name": "__slice__", "config": bounds}
        if type(value) is int and value in self.trace.varying:
            return self.encode_size(self.trace.formula(value))
        if hasattr(value, "shape") and hasattr(value, "dtype") and not hasattr(value, "is_integer"):
            return self.encode_tensor(value)
        try:
            return self.keras.saving.serialize_keras_object(value)
        except TypeError:
            return {"class_name": type(value).__name__}

    def encode_size(self, formula: Formula) -> Any:
        shapes = {axis: self.history(self.trace.open_inputs[axis]) for axis in formula.axes}
        size, *rest = (
            self.compute("GetItem", self.compute("shape", shapes[axis]), axis)
            for axis in formula.axes
        )
        for factor in [*rest, formula.factor]:
            size = size if factor == 1 else self.compute("Multiply", size, factor)
        return self.compute("Add", size, formula.offset) if formula.offset else size

    def encode_tensor(self, value: Any) -> Any:
        if maker_of(value) is not None:
            return self.tensor(value, self.history(value))
        variable = self.trace.weights.get(id(value), value)
        if isinstance(variable, self.keras.Variable):
            for described in self.recording.claim([variable]):
                self.weights.append(described)
                self.weight_names[id(variable)] = described["name"]
            if name := self.weight_names.get(id(variable)):
                return {"class_name": "__weight__", "config": {"name": name}}
        dtype = self.keras.backend.standardize_dtype(value.dtype)
        return self.compute("zeros", self.encode(tuple(value.shape)), dtype)
