"""Live Keras models, as the JSON that willfit's Keras importer reads."""

import json
import re
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from ._errors import TraceError, WillfitWarning
from ._keras_graph import InputType, Recording
from ._keras_step import overrides

TYPE = re.compile(r"\s*(?:\w+\s*[=:]\s*)?(\w+)?\s*\[(.*)\]\s*", re.ASCII)
DIM = re.compile(r"([A-Za-z]\w*)(?:\s*=\s*([1-9][\d_]*))?", re.ASCII)
SHORT_DTYPE = re.compile(r"(f|bf|i|u)(8|16|32|64)")
DTYPE_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}


def keras_of(obj: object) -> Any:
    """The Keras that `obj` is a model of, if any. A model cannot exist unless that is loaded."""
    for name in ("keras", "tf_keras"):
        module = sys.modules.get(name)
        if isinstance(obj, getattr(module, "Model", ())):
            return module
    return None


def is_keras_model(obj: object) -> bool:
    return keras_of(obj) is not None


def keras_source(model: Any, inputs: Any = None, settings: Mapping[str, Any] | None = None) -> str:
    """Text for `willfit report -`. A model that is not built yet is built, as a call would."""
    keras = keras_of(model)
    types = read_types(inputs) if inputs is not None else None
    try:
        if not hasattr(keras, "ops"):
            return keras_2_source(keras, model, types)
        return json.dumps(record(keras, model, types, settings or {}), default=str)
    except TraceError:
        raise
    except Exception as error:
        raise TraceError(f"Keras cannot call `{model.name}` on these inputs: {error}") from error


def record(keras: Any, model: Any, types: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A custom `train_step` is followed in training, unless the settings describe another loop."""
    is_callable = type(model).call is not keras.Model.call
    mode = settings.get("mode") or ("infer" if is_callable else "train")
    if not overrides(model, "train_step"):
        return Recording(keras).record(model, types)
    if mode == "train" and not (settings.get("loss") or settings.get("optimizer")):
        try:
            return Recording(keras).record(model, types, follows_step=True)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            message = f"the `train_step` of `{model.name}` cannot be followed: {cause}"
            if not is_callable:
                raise TraceError(message) from error
            warnings.warn(message, WillfitWarning, stacklevel=2)
    root = Recording(keras).record(model, types)
    return {**root, "traced_doubt": "the model's own `train_step` is not followed"}


def keras_2_source(keras: Any, model: Any, types: Any) -> str:
    """A subclassed model is traced one level deep, and its custom layers become placeholders."""
    if types is None and not getattr(model, "inputs", None):
        raise TraceError(f"`{model.name}` does not know its inputs; pass `inputs`")
    if types is not None:
        nest = sys.modules["tensorflow"].nest
        inputs = nest.map_structure(lambda each: each.make(keras), types)
        model = keras.Model(inputs, model.call(inputs), name=model.name)
    return str(model.to_json())


def read_types(item: Any) -> Any:
    """`item`, with an InputType for each string, shape or array in it."""
    if isinstance(item, str):
        return parse_type(item)
    if hasattr(item, "shape") and hasattr(item, "dtype"):
        dtype = str(getattr(item.dtype, "name", item.dtype)).removeprefix("torch.")
        # An example's first axis is the batch, and Keras would make NumPy's default dtype its own.
        sizes = [None if axis == 0 else size for axis, size in enumerate(item.shape)]
        return InputType(sizes, "float32" if dtype == "float64" else dtype)
    if isinstance(item, Mapping) and item:
        return {key: read_types(value) for key, value in item.items()}
    if isinstance(item, (tuple, list)) and item:
        if all(size is None or isinstance(size, int) for size in item):
            if item[0] not in (None, -1):
                raise TraceError(f"the shape {item} must begin with -1 or None, for the batch")
            return parse_type(str(list(item)))
        return [read_types(each) for each in item]
    raise TraceError(f"{item!r} is not an array, a shape or a type such as `f32[-1, 28, 28, 1]`")


def parse_type(text: str) -> InputType:
    match = TYPE.fullmatch(text)
    if not match:
        raise TraceError(f"`{text}` is not a type such as `f32[-1, 28, 28, 1]`")
    dtype = match[1] or "f32"
    if short := SHORT_DTYPE.fullmatch(dtype):
        dtype = DTYPE_KINDS[short[1]] + short[2]
    return InputType(
        [parse_size(each.strip()) for each in match[2].split(",") if each.strip()], dtype
    )


def parse_size(text: str) -> int | dict[str, Any] | None:
    if text in ("-1", "None", "batch"):
        return None
    if re.fullmatch(r"[1-9](_?[0-9])*", text):
        return int(text)
    if dim := DIM.fullmatch(text):
        return {"dim": dim[1], "size": dim[2] and int(dim[2].replace("_", ""))}
    raise TraceError(f"`{text}` is not a size such as `224`, `-1` or `seq=512`")
