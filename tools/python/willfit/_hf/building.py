"""Making the model that a config describes, with no weights."""

import copy
import re
from fnmatch import fnmatch
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from .._errors import TraceError
from .._torch.text import quoted
from .._torch.weightless import Weightless

Config = dict[str, Any]
# willfit applies these itself, or says that it does not. An implementation may name a repository.
IGNORED_KEYS = (
    *("quantization_config", "attn_implementation", "_attn_implementation", "dtype", "torch_dtype"),
    *("experts_implementation", "_experts_implementation", "output_hidden_states", "auto_map"),
    *("output_attentions", "return_dict", "torchscript", "gradient_checkpointing"),
    *("_attn_implementation_internal", "_experts_implementation_internal"),
)
STRICTLY_KEPT = "_keep_in_fp32_modules_strict"
STORED_DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


def stored_dtype(config: Config) -> Any:
    """None for f32."""
    name = config.get("dtype") or config.get("torch_dtype")
    if not name and isinstance(config.get("text_config"), dict):
        return stored_dtype(config["text_config"])
    return STORED_DTYPES.get(str(name).removeprefix("torch."))


def cleaned(config: Config) -> Config:
    return {
        key: cleaned(value) if isinstance(value, dict) else copy.deepcopy(value)
        for key, value in config.items()
        if key not in IGNORED_KEYS
    }


def own_classes(config: Config, name: str | None, folder: str) -> tuple[Any, Any]:
    """The config's class and the model's, from the code in the model's repository."""
    named = config["auto_map"]
    models = [each for key, each in named.items() if key.startswith("AutoModel")]
    if "AutoConfig" not in named or not models:
        raise TraceError("its `auto_map` names no config or no model")
    wanted = next((each for each in models if each.endswith(f".{name}")), models[0])
    try:
        config_class, model_class = (
            get_class_from_dynamic_module(each, folder, local_files_only=True)
            for each in (named["AutoConfig"], wanted)
        )
    except OSError:
        raise TraceError(
            f"the code of `{wanted}` is not on this machine, and willfit fetches none; "
            "`hf download ORG/NAME --include config.json --include '*.py'` does"
        ) from None
    return config_class, model_class


def classes_of(config: Config, trusted_folder: str | None) -> tuple[Any, Any]:
    kind, name = config["model_type"], next(iter(config.get("architectures") or []), None)
    has_code = isinstance(config.get("auto_map"), dict)
    if has_code and trusted_folder:
        return own_classes(config, name, trusted_folder)
    is_known = kind in transformers.CONFIG_MAPPING
    if is_known and not name:
        config_class = transformers.CONFIG_MAPPING[kind]
        return config_class, transformers.MODEL_MAPPING[config_class]
    found: Any = getattr(transformers, name or "", None)
    if transformers.PreTrainedModel in getattr(found, "__mro__", ()):
        return transformers.CONFIG_MAPPING[kind] if is_known else found.config_class, found
    what = f"the class `{name}`" if is_known else f"the type `{kind}`"
    advice = (
        "to run the code in the model's repository, read it and pass `--trust-remote-code`"
        if has_code
        else "a later release may have it"
    )
    raise TraceError(f"transformers {transformers.__version__} does not have {what}; {advice}")


def weightless(model_class: Any, parsed: Any, dtype: Any) -> Any:
    try:
        with torch.device("meta"):
            return model_class._from_config(parsed, dtype=dtype)
    except (RuntimeError, NotImplementedError):  # its constructor reads a tensor
        with Weightless():
            return model_class._from_config(parsed, dtype=dtype)


def build(config: Config, trusted_folder: str | None = None) -> Any:
    """In f32. The code in `trusted_folder` is run if the config names any."""
    config_class, model_class = classes_of(config, trusted_folder)
    parsed = config_class.from_dict(cleaned(config))
    if type(parsed) is not model_class.config_class:
        # A class for text alone may be given the config of a larger model.
        is_part = type(parsed.get_text_config()) is model_class.config_class
        parsed = parsed.get_text_config() if is_part else parsed
    parsed.use_cache = parsed.get_text_config().use_cache = False
    halved = weightless(model_class, copy.deepcopy(parsed), torch.bfloat16)
    model = weightless(model_class, parsed, torch.float32)
    # What the class makes in f32 whatever the dtype, such as rotary frequencies, stays so.
    always = {
        re.sub(r"(?<=\.)\d+(?=\.)", "*", path)
        for path, each in (*halved.named_parameters(), *halved.named_buffers())
        if each.dtype == torch.float32
    }
    model._keep_in_fp32_modules_strict = always.union(getattr(model, STRICTLY_KEPT, None) or ())
    for module in model.modules():
        # Frequencies that are worked out again for a long input take the room of the old ones.
        kinds = getattr(module, "rope_type", None)
        if isinstance(kinds, (str, dict)) and hasattr(module, "config"):
            module.rope_type = (
                "default" if isinstance(kinds, str) else dict.fromkeys(kinds, "default")
            )
        # Each layer is taken to run, which needs the most memory.
        if isinstance(getattr(module, "layerdrop", None), float):
            module.layerdrop = 0.0
    return model


def keep_in_f32_lines(model: Any, prefix: str = "") -> list[str]:
    """The weights that `from_pretrained` does not cast to f16, or not to bf16 either."""
    lines = []
    for suffix, option in (("", ""), ("_strict", ", strict=True")):
        if names := getattr(model, f"_keep_in_fp32_modules{suffix}", None):
            listed = ", ".join(quoted(prefix + each) for each in sorted(names))
            lines.append(f"keep_in_f32([{listed}]{option})")
    return lines


def kept_in_f32(model: Any, dtype: Any) -> set[int]:
    """The ids of those that loading in this dtype leaves in f32."""
    if not isinstance(model, transformers.PreTrainedModel):
        return {each for part in model.children() for each in kept_in_f32(part, dtype)}
    names = [*(getattr(model, STRICTLY_KEPT, None) or ())]
    if dtype == torch.float16:
        names += getattr(model, "_keep_in_fp32_modules", None) or ()
    weights = (*model.named_parameters(), *model.named_buffers())
    return {id(each) for path, each in weights if any(fnmatch(path, f"*{n}*") for n in names)}


def traced_with(*libraries: Any) -> str:
    versions = [f"{each.__name__} {each.__version__}" for each in libraries]
    return (
        f"The model was traced with {', '.join(versions)} and PyTorch "
        f"{torch.__version__.split('+')[0]}, as it runs without custom kernels."
    )
