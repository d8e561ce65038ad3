"""A scenario that needs transformers' own model, and perhaps peft, with random weights."""

import ast
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from .._errors import WillfitError
from .._hf.building import classes_of, cleaned, kept_in_f32
from .._hf.calls import takes, targets_for
from .._torch.text import DTYPES
from .exported import sparing
from .steps import Generation, Loop, Settings, Step

DTYPES_BY_NAME = {name: dtype for dtype, name in DTYPES.items()}
PEFT_NAMES = {"targets": "target_modules", "alpha": "lora_alpha", "dropout": "lora_dropout"}


def read_call(text: str) -> tuple[str, dict[str, Any]]:
    """A setting such as `AdamW(lr=0.1)`, as willfit writes it: each argument has its name."""
    call: Any = ast.parse(text, mode="eval").body
    return call.func.id, {
        each.arg: DTYPES_BY_NAME[each.value.id]
        if isinstance(each.value, ast.Name)
        else ast.literal_eval(each.value)
        for each in call.keywords
    }


def adapt(model: Any, lora: str) -> Any:
    import peft

    given = read_call(lora)[1]
    dtype = given.pop("dtype", None) or torch.float32
    arguments = {
        PEFT_NAMES.get(name, name): list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
        if value is not None
    }
    if arguments.get("target_modules") == ["all-linear"]:
        arguments["target_modules"] = "all-linear"
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(**arguments), autocast_adapter_dtype=dtype == torch.float32
    )
    for name, weight in adapted.named_parameters():
        if ".lora_" in name:
            weight.data = weight.data.to(dtype)
    return adapted


def compiled(model: Any, setting: bool | str) -> Any:
    arguments = read_call(setting)[1] if isinstance(setting, str) else {}
    layers = arguments.pop("layers", None)
    others = arguments.keys() - {"backend", "dynamic", "fullgraph", "mode", "options"}
    if others or layers not in (None, "blocks", ["blocks"]):
        raise WillfitError(
            "in transformers' own model, `Compile` takes `torch.compile`'s arguments and "
            '`layers="blocks"`, and no others'
        )
    if not layers:
        return torch.compile(model, **arguments)
    for layer in model.modules():
        if isinstance(layer, transformers.GradientCheckpointingLayer):
            layer.compile(**arguments)
    return model


def call_inputs(settings: Settings, batch: int, seq: int, device: str) -> dict[str, torch.Tensor]:
    """What `padding` and `packing` add to a call."""
    inputs = {}
    if settings.get("padding"):
        inputs["attention_mask"] = torch.ones(batch, seq, dtype=torch.long, device=device)
        inputs["attention_mask"][0, max(1, seq - 8) :] = 0
    if settings.get("packing"):
        positions = torch.arange(seq, device=device) % max(1, min(20, seq - 1))
        inputs["position_ids"] = positions.repeat(batch, 1)
    return inputs


def example_inputs(model: Any, plan: dict[str, Any], device: str) -> dict[str, torch.Tensor]:
    settings, name = plan["settings"], model.main_input_name
    if [each["name"] for each in plan["inputs"]] != [name]:
        raise WillfitError(f"transformers' own model is run on `{name}` alone")
    shape = plan["inputs"][0]["shape"]
    if name != "input_ids":
        inputs = {name: torch.rand(shape, dtype=model.dtype, device=device)}
        if model.training and takes(model, "labels"):
            inputs["labels"] = torch.zeros(shape[0], dtype=torch.long, device=device)
        return inputs
    tokens = torch.randint(3, 100, shape, device=device)
    # T5 and BART classify from the end-of-sequence token.
    end = getattr(model.config, "eos_token_id", None)
    tokens[:, -1] = end if isinstance(end, int) and end < 3 else 2
    tokens.remainder_(model.get_input_embeddings().weight.shape[0])
    if type(model).__name__.endswith("ForTokenClassification"):
        tokens.remainder_(model.config.num_labels)
    targets = targets_for(model, tokens) if model.training else {}
    inputs = {name: tokens} | {key: each.to(device) for key, each in targets.items()}
    has_decoder = model.config.is_encoder_decoder and takes(model, "decoder_input_ids")
    if has_decoder and inputs.get("labels") is not tokens:
        inputs["decoder_input_ids"] = tokens
    return inputs | call_inputs(settings, shape[0], shape[1], device)


def make_base(config: dict[str, Any], plan: dict[str, Any]) -> Any:
    settings = plan["settings"]
    config_class, model_class = classes_of(config, plan["trusted_folder"])
    parsed = config_class.from_dict(cleaned(config))
    if type(parsed.get_text_config()) is model_class.config_class:
        parsed = parsed.get_text_config()
    parsed.use_cache = parsed.get_text_config().use_cache = bool(settings.get("use_cache"))
    # The scenario pads no sequence to classify, but transformers wants to know the token.
    if model_class.__name__.endswith("ForSequenceClassification"):
        parsed.pad_token_id = getattr(parsed, "pad_token_id", None) or 0
    dtype = DTYPES_BY_NAME[settings["dtype"] or "f32"]
    attention = {"flash": "flash_attention_2"}.get(settings["attention"], settings["attention"])
    model = model_class._from_config(parsed, dtype=dtype, attn_implementation=attention)
    wide = kept_in_f32(model, dtype)
    for weight in model.parameters():
        if id(weight) in wide:
            weight.data = weight.data.float()
    return model.train(settings["mode"] == "train")


def loop_of_config(config: dict[str, Any], plan: dict[str, Any], device: str) -> Loop:
    settings = plan["settings"]
    base = sparing(lambda: make_base(config, plan), plan["parameter_bytes"], device)().to(device)
    if settings.get("checkpoint"):
        options = {"use_reentrant": settings["reentrant"], "preserve_rng_state": False}
        base.gradient_checkpointing_enable(options)
    model = adapt(base, settings["lora"]).train(base.training) if settings["lora"] else base
    if settings["mode"] == "generate":
        sizes = settings["batch"], settings["seq"], settings["new_tokens"]
        return Generation(model, *sizes, settings["padding"], device)

    def make_optimizers(_: Any) -> list[Any]:
        name, arguments = read_call(settings["optimizer"])
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        return [getattr(torch.optim, name)(trained, **arguments)]

    def compute_loss(output: Any, *_: Any) -> Any:
        if getattr(output, "loss", None) is None:
            raise WillfitError(f"transformers' `{type(base).__name__}` has no loss to train by")
        return output.loss

    wish = settings["compile"]
    scenario = SimpleNamespace(
        make_model=lambda **_: compiled(model, wish) if wish else model,
        example_inputs=lambda _: example_inputs(base, plan, device),
        example_targets=lambda _: [],
        make_optimizers=make_optimizers,
        compute_loss=compute_loss,
    )
    return Step(scenario, settings, device)
