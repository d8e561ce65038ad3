"""Recognising the `torch.nn` layers that the language has, and reading their hyperparameters."""

from typing import Any

import torch
from torch import nn

from .text import Constant, Line, joined, literal
from .vocabulary import vocabulary

CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
# The two hold the same memory.
STAND_INS = {"SyncBatchNorm": "BatchNorm2d"}
STACKS = ("TransformerEncoder", "TransformerDecoder")
IGNORED = ("device", "data_format", "init", "mask_check")
# These take one number for all their axes.
WINDOWS = ("kernel_size", "stride", "padding", "dilation", "output_padding")


class NotBuiltIn(Exception):
    pass


def behaves_as(module: Any, stock: type) -> bool:
    """Whether calling the module runs the code of `stock`, and nothing else."""
    if module._forward_hooks or module._forward_pre_hooks or not isinstance(module, stock):
        return False
    own = {
        name for each in type(module).__mro__ if each not in stock.__mro__ for name in vars(each)
    }
    return not any(
        name == "__call__" or "forward" in name or name.endswith("_block")
        for name in (*own, *vars(module))
        if callable(getattr(stock, name, None))
    )


def stock_type(module: Any) -> Any:
    for each in type(module).__mro__:
        name = STAND_INS.get(each.__name__, each.__name__)
        if getattr(nn, each.__name__, None) is each and name in vocabulary().layers:
            return each if name not in CONTAINERS and behaves_as(module, each) else None
    return None


def transformer_arguments(layer: Any) -> dict[str, Any]:
    activations = {nn.functional.relu: "relu", nn.functional.gelu: "gelu"}
    if layer.activation not in activations:
        raise NotBuiltIn
    return {
        "d_model": layer.self_attn.embed_dim,
        "nhead": layer.self_attn.num_heads,
        "dim_feedforward": layer.linear1.out_features,
        "dropout": layer.dropout.p,
        "activation": activations[layer.activation],
        "layer_norm_eps": layer.norm1.eps,
        "batch_first": layer.self_attn.batch_first,
        "norm_first": layer.norm_first,
        "bias": layer.linear1.bias is not None,
    }


def derived_arguments(module: Any, name: str) -> dict[str, Any]:
    """The arguments that a layer does not keep in attributes of the same names."""
    if name == "MultiheadAttention":
        return {
            "bias": module.in_proj_bias is not None,
            "add_bias_kv": module.bias_k is not None,
            "kdim": None if module.kdim == module.embed_dim else module.kdim,
            "vdim": None if module.vdim == module.embed_dim else module.vdim,
        }
    if name in STACKS:
        first = vocabulary().layers[name].positional[0]
        return {first: module.layers[0], "num_layers": len(module.layers)}
    if name == "Transformer":
        return transformer_arguments(module.encoder.layers[0]) | {
            "num_encoder_layers": len(module.encoder.layers),
            "num_decoder_layers": len(module.decoder.layers),
        }
    if name.startswith("Transformer"):
        return transformer_arguments(module)
    if name == "LayerNorm":
        return {"bias": module.bias is not None or module.weight is None}
    if name.startswith("Upsampling"):
        return {"mode": None}
    return {}


def arguments_of(module: Any, name: str) -> dict[str, Any]:
    derived = derived_arguments(module, name)
    arguments = {}
    for parameter in vocabulary().layers[name].defaults:
        value: Any = (
            derived[parameter] if parameter in derived else getattr(module, parameter, None)
        )
        if parameter == "dtype":
            weights = (*module.parameters(), *module.buffers())
            dtype = next((each.dtype for each in weights if each.is_floating_point()), None)
            value = None if dtype == torch.float32 else dtype
        elif parameter == "bias" and not isinstance(value, bool):
            value = value is not None
        elif parameter in IGNORED:
            continue
        elif isinstance(value, tuple) and len(set(value)) == 1:
            is_window = parameter in WINDOWS and name.startswith("Conv")
            value = value[0] if is_window or (len(value) == 1 and "Norm" in name) else value
        # NumPy's numbers are common in configurations.
        arguments[parameter] = value.item() if type(value).__module__ == "numpy" else value
    return arguments


def outline(module: Any) -> list[Any]:
    weights = (*module.named_parameters(), *module.named_buffers())
    parts = [
        (name, stock_type(part), part.extra_repr())
        for name, part in module.named_modules()
        if name and stock_type(part) is not nn.Linear
    ]
    return [sorted((name, tuple(each.shape), each.dtype) for name, each in weights), parts]


def constructor(module: Any, outlines: dict[Line, list[Any]]) -> Line:
    """Raises NotBuiltIn unless the text makes a layer just like this one."""
    stock = stock_type(module)
    if stock is None:
        raise NotBuiltIn
    name = STAND_INS.get(stock.__name__, stock.__name__)
    signature = vocabulary().layers[name]
    arguments = arguments_of(module, name)
    required: list[Line] = []
    optional: list[Any] = []
    for parameter, value in arguments.items():
        default = signature.defaults[parameter]
        if isinstance(value, nn.Module):
            inner = constructor(value, outlines)
            required.append(inner if default is None else (f"{parameter}=", *inner))
        elif (text := literal(value)) is None:
            raise NotBuiltIn
        elif default == "_" and value == 0:  # a lazy norm without weights never learns its width
            required.append(("_",))
        elif default in (None, "_"):
            required.append((Constant(text, parameter),))
        else:
            optional.append(Constant(text, parameter, parameter, default))
    line = (f"{name}(", *joined(required), *optional, ")")
    if not (module._modules or module._parameters or module._buffers):
        return line
    if line not in outlines:
        outlines[line] = outline(rebuild(module))
    if outlines[line] != outline(module):
        raise NotBuiltIn
    return line


def rebuild(module: Any) -> Any:
    stock = stock_type(module)
    arguments = arguments_of(module, STAND_INS.get(stock.__name__, stock.__name__))
    with torch.device("meta"):
        given = {
            name: rebuild(value) if isinstance(value, nn.Module) else value
            for name, value in arguments.items()
            if value is not None
        }
        return stock(**given)
