"""Real runs of a vision-language model on images, laid out as its processor gives them."""

import math
import types
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from huggingface import build, call_inputs
from huggingface_cases import Config
from measure import Generation, Measurement, measure

Tensors = dict[str, torch.Tensor]


@dataclass
class Batch:
    """Each of `size` samples has `images` of `height` by `width` pixels among `seq` tokens."""

    size: int
    seq: int
    images: int
    height: int
    width: int

    @property
    def count(self) -> int:
        return self.size * self.images

    def flags(self) -> list[str]:
        dims = [f"seq={self.seq}", f"images={self.images}"]
        dims += [f"image_height={self.height}", f"image_width={self.width}"] * (self.height > 0)
        return ["--batch", str(self.size), *(word for dim in dims for word in ("-D", dim))]


def qwen_pixels(model: Any, batch: Batch) -> tuple[int, Tensors]:
    tower = model.config.vision_config
    merge, patch = tower.spatial_merge_size, tower.patch_size
    rows, columns = (merge * round(side / (merge * patch)) for side in (batch.height, batch.width))
    features = tower.in_channels * tower.temporal_patch_size * patch**2
    return rows * columns // merge**2, {
        "pixel_values": torch.rand(batch.count * rows * columns, features),
        "image_grid_thw": torch.tensor([[1, rows, columns]] * batch.count),
    }


def llava_pixels(model: Any, batch: Batch) -> tuple[int, Tensors]:
    config, tower = model.config, model.config.vision_config
    if tower.model_type == "pixtral":
        unit = tower.patch_size * getattr(config, "spatial_merge_size", 1)
        rows, columns = (math.ceil(side / unit) for side in (batch.height, batch.width))
        return rows * columns, {
            "pixel_values": torch.rand(batch.count, 3, rows * unit, columns * unit),
            "image_sizes": torch.tensor([[rows * unit, columns * unit]] * batch.count),
        }
    pixels = {"pixel_values": torch.rand(batch.count, 3, tower.image_size, tower.image_size)}
    if config.model_type == "gemma3":
        return config.mm_tokens_per_image, pixels
    tokens = (tower.image_size // tower.patch_size) ** 2 + (tower.model_type == "clip_vision_model")
    return tokens - (config.vision_feature_select_strategy == "default"), pixels


def llama4_pixels(model: Any, batch: Batch) -> tuple[int, Tensors]:
    tower = model.config.vision_config
    side = tower.image_size
    tiles = math.ceil(batch.height / side) * math.ceil(batch.width / side)
    tiles += tiles > 1
    pixels = torch.rand(batch.count * tiles, 3, side, side, dtype=model.dtype)
    per_tile = int(side // tower.patch_size * tower.pixel_shuffle_ratio) ** 2
    return tiles * per_tile, {"pixel_values": pixels}


def gemma4_pixels(model: Any, batch: Batch) -> tuple[int, Tensors]:
    tower = model.config.vision_config
    merge, patch = tower.pooling_kernel_size, tower.patch_size
    rows, columns = batch.height // patch, batch.width // patch
    length = model.config.vision_soft_tokens_per_image * merge**2
    positions = torch.full((batch.count, length, 2), -1)
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    positions[:, : rows * columns] = places
    return rows * columns // merge**2, {
        "pixel_values": torch.rand(batch.count, length, 3 * patch**2),
        "image_position_ids": positions,
    }


def inputs_of(model: Any, batch: Batch) -> Tensors:
    kind = model.config.model_type
    pixels = {"qwen": qwen_pixels, "llama4": llama4_pixels, "gemma4": gemma4_pixels}
    taken, inputs = pixels.get(kind[:4] if "qwen" in kind else kind, llava_pixels)(model, batch)
    tokens = torch.randint(3, 100, (batch.size, batch.seq))
    for start in range(1, batch.images * (taken + 1), taken + 1):
        tokens[:, start : start + taken] = model.config.image_token_id
    if kind.startswith(("qwen", "gemma")):
        name = "token_type_ids" if kind == "gemma3" else "mm_token_type_ids"
        inputs[name] = (tokens == model.config.image_token_id).long()
    return inputs | {"input_ids": tokens}


def model_of(config: Config, settings: Config) -> Any:
    return build(config, torch.bfloat16 if "dtype" in settings else torch.float32, settings)


def step(config: Config, settings: Config, batch: Batch, lora: Config | None) -> Measurement:
    is_training = settings["mode"] == "train"
    model = model_of(config, settings)
    inputs = inputs_of(model, batch)
    inputs |= {"labels": inputs["input_ids"]} if is_training else {}
    inputs |= call_inputs(settings, batch.size, batch.seq)
    if "checkpoint" in settings:
        model.gradient_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
    if "freeze" in settings:
        model.get_submodule(settings["freeze"]).requires_grad_(False)
    if lora is not None:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(**lora))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    scenario: Any = types.SimpleNamespace(
        make_model=lambda **_: model.train(is_training),
        example_inputs=lambda _: inputs,
        example_targets=lambda _: [],
        make_optimizers=lambda _: [torch.optim.SGD(trained, momentum=0.9)],
        compute_loss=lambda output, *_: output.loss,
    )
    plain = {"autocast": None, "accumulate": 1, "clip_grad_norm": None, "keep_output": "no"}
    measured = measure(scenario, plain | {"zero_grad": "after_step"} | settings, "cpu")
    if not is_training:
        # Some families return the images' features beside the logits.
        del measured.figures["after_forward_bytes"]
    return measured


def generate(config: Config, settings: Config, batch: Batch, steps: int) -> Measurement:
    model = model_of(config, settings)
    inputs = inputs_of(model, batch)
    run = Generation(model, batch.size, batch.seq, steps)
    run.tokens = inputs.pop("input_ids")
    model.generate = partial(model.generate, **inputs)
    measured = run.measure()
    figures, events = measured.figures, measured.events
    held = run.bytes_of(inputs.values())
    for event in events:
        event.live += held
    return Measurement({key: peak + held for key, peak in figures.items()}, events)
