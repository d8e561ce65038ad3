"""Vision-language models, on text alone and with images, and their text models."""

from collections.abc import Iterator
from functools import partial

import families
import images
from families import Trial
from huggingface_cases import (
    BIASED,
    CHECKPOINT,
    GEMMA,
    GENERATION,
    GROUPED,
    INFER,
    LM,
    SIGLIP,
    SWITCHED,
    TIED,
    TRAIN,
    UNTIED,
    WINDOW,
    Config,
    Families,
)
from images import Batch

FAMILIES: Families = {}
WITHIN = 1
BF16: Config = {"dtype": "bf16"}
IMAGE_TOKEN: Config = {"image_token_id": 119, "video_token_id": 118}
IMAGE_INDEX: Config = {"image_token_index": 119}

MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}}
QWEN_TEXT = GROUPED | MROPE | {"head_dim": 16}
QWEN_TOWER = {"depth": 3, "hidden_size": 48, "num_heads": 3, "patch_size": 4}
QWEN_TOWER |= {"intermediate_size": 136, "out_hidden_size": 64}
QWEN2_TOWER = {"depth": 3, "embed_dim": 48, "num_heads": 3, "patch_size": 4, "hidden_size": 64}
QWEN3_TOWER = QWEN_TOWER | {"num_position_embeddings": 36}
DEEP_TOWER = QWEN3_TOWER | {"deepstack_visual_indexes": [0, 2]}
OTHER_PATCHES = {"spatial_merge_size": 3, "temporal_patch_size": 1, "in_channels": 1}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 40}
DELTA = GROUPED | {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 24}

TOWER = SIGLIP | {"image_size": 32, "patch_size": 4, "intermediate_size": 136}
LLAMA4 = GEMMA | {"intermediate_size": 40, "intermediate_size_mlp": 136, "num_local_experts": 4}
LLAMA4 |= {"attention_chunk_size": 16, "no_rope_layer_interval": 2}
OTHER_LLAMA4 = LLAMA4 | TIED | BIASED | {"interleave_moe_layer_step": 2, "use_qk_norm": False}
OTHER_LLAMA4 |= {"num_hidden_layers": 3, "no_rope_layers": [0, 1, 1], "num_experts_per_tok": 2}
LLAMA4_TOWER = TOWER | {"image_size": 24, "intermediate_size": 128, "vision_output_dim": 56}
LLAMA4_TOWER |= {"projector_input_dim": 56, "projector_output_dim": 56}

ALTERNATING = ["sliding_attention", "full_attention"]
GEMMA4 = GEMMA | WINDOW | {"global_head_dim": 40, "vocab_size_per_layer_input": 120}
SHARING = GEMMA4 | {"num_hidden_layers": 4, "layer_types": ALTERNATING * 2}
SHARING |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
SHARING |= {"hidden_size_per_layer_input": 24, "final_logit_softcapping": 30.0}
SPARSE = GEMMA4 | {"layer_types": ALTERNATING, "hidden_size_per_layer_input": 0}
SPARSE |= {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2}
SPARSE |= {"moe_intermediate_size": 40, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_TOWER = {"hidden_size": 32, "intermediate_size": 88, "num_hidden_layers": 2, "head_dim": 16}
GEMMA4_TOWER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "patch_size": 4}
GEMMA4_TOWER |= {"position_embedding_size": 40}
AUDIO: Config = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
AUDIO |= {"subsampling_conv_channels": [16, 8], "output_proj_dims": 24}


def both(text: Config, tower: Config, **keys: object) -> Config:
    return {"text_config": text, "vision_config": tower} | keys


# By model type: the classes' prefix, an image's size, and two configs.
TOWERED: dict[str, tuple[str, tuple[int, int], list[Config]]] = {
    "qwen2_vl": (
        "Qwen2VL",
        (46, 33),
        [
            both(GROUPED | MROPE, QWEN2_TOWER),
            GROUPED | MROPE | SWITCHED | TIED | {"vision_config": QWEN2_TOWER | OTHER_PATCHES},
        ],
    ),
    "qwen2_5_vl": (
        "Qwen2_5_VL",
        (46, 33),
        [
            both(GROUPED | MROPE, QWEN_TOWER | {"window_size": 32, "fullatt_block_indexes": [1]}),
            both(GROUPED | MROPE | SWITCHED, QWEN_TOWER | OTHER_PATCHES, **TIED),
        ],
    ),
    "qwen3_vl": (
        "Qwen3VL",
        (46, 33),
        [
            both(QWEN_TEXT, DEEP_TOWER),
            both(QWEN_TEXT | BIASED | {"head_dim": 32}, DEEP_TOWER | OTHER_PATCHES, **TIED),
        ],
    ),
    "qwen3_vl_moe": (
        "Qwen3VLMoe",
        (46, 33),
        [
            both(QWEN_TEXT | EXPERTS, DEEP_TOWER),
            both(QWEN_TEXT | EXPERTS | {"mlp_only_layers": [0]}, QWEN3_TOWER),
        ],
    ),
    "qwen3_5": (
        "Qwen3_5",
        (46, 33),
        [both(DELTA, QWEN3_TOWER), both(DELTA | BIASED, QWEN3_TOWER | OTHER_PATCHES, **TIED)],
    ),
    "qwen3_5_moe": (
        "Qwen3_5Moe",
        (46, 33),
        [
            both(DELTA | EXPERTS | {"shared_expert_intermediate_size": 56}, QWEN3_TOWER),
            both(DELTA | EXPERTS, QWEN3_TOWER | OTHER_PATCHES, **TIED),
        ],
    ),
    "llava": (
        "Llava",
        (0, 0),
        [
            both(GROUPED, TOWER | {"patch_size": 6}),
            both(
                GROUPED | TIED | {"model_type": "qwen2"},
                TOWER | {"model_type": "siglip_vision_model", "patch_size": 6},
                vision_feature_layer=[0, -1],
                vision_feature_select_strategy="full",
                multimodal_projector_bias=False,
            ),
        ],
    ),
    "mistral3": (
        "Mistral3",
        (46, 30),
        [
            both(GROUPED, TOWER),
            both(
                GEMMA | {"model_type": "ministral3"},
                TOWER | {"hidden_act": "silu"},
                spatial_merge_size=3,
                multimodal_projector_bias=True,
                **UNTIED,
            ),
        ],
    ),
    "llama4": (
        "Llama4",
        (40, 20),
        [both(LLAMA4, LLAMA4_TOWER), both(OTHER_LLAMA4, LLAMA4_TOWER | {"projector_dropout": 0.1})],
    ),
    "gemma3": (
        "Gemma3",
        (0, 0),
        [
            both(
                GEMMA | WINDOW | {"sliding_window_pattern": 2},
                TOWER | {"vision_use_head": False},
                mm_tokens_per_image=16,
            ),
            both(GEMMA, TOWER, mm_tokens_per_image=4),
        ],
    ),
    "gemma4": (
        "Gemma4",
        (48, 36),
        [
            both(
                SPARSE | {"use_bidirectional_attention": "vision"},
                GEMMA4_TOWER | {"standardize": True},
                vision_soft_tokens_per_image=14,
            ),
            both(
                SHARING,
                GEMMA4_TOWER | {"use_clipped_linears": True, "num_key_value_heads": 1},
                vision_soft_tokens_per_image=12,
                audio_config=AUDIO,
            ),
        ],
    ),
}
TEXT_ONLY: dict[str, tuple[str, list[Config]]] = {
    "llama4_text": ("Llama4", [LLAMA4, OTHER_LLAMA4]),
    "gemma4_text": (
        "Gemma4",
        [SHARING, SPARSE | UNTIED | BIASED, SPARSE | {"use_bidirectional_attention": "all"}],
    ),
}
# peft cannot adapt Llama 4's router, nor the wrappers in Gemma 4's tower.
LORA: Config = {"target_modules": r".*(language_model.*q_proj|qkv|fc1|linear_1|input_proj)"}
TEXT_LORA: Config = {"target_modules": r".*language_model.*[qv]_proj"}


def with_images(
    stem: str, config: Config, settings: Config, batch: Batch, lora: Config | None = None
) -> Trial:
    name = " ".join([stem, "images", *(f"{key}={value}" for key, value in settings.items())])
    flags = ["--runtime", "cpu", *batch.flags()]
    flags += [word for key, value in settings.items() for word in (f"--{key}", value)]
    if settings["mode"] == "generate":
        run = partial(images.generate, config, settings, batch, 2)
        return Trial(name, config, [*flags, "--new-tokens", "2"], run, 2)
    flags += ["--optimizer", "SGD(momentum=0.9)"] * (settings["mode"] == "train")
    if lora:
        name += " LoRA(...)"
        flags += ["--lora", f"LoRA(target_modules={lora['target_modules']!r})"]
    return Trial(name, config, flags, partial(images.step, config, settings, batch, lora), WITHIN)


def bare_config(kind: str) -> Config:
    bare: Config = {"model_type": kind, "architectures": [TOWERED[kind][0] + GENERATION]}
    return bare | (IMAGE_TOKEN if kind.startswith(("qwen", "gemma4")) else IMAGE_INDEX)


def towered_cases(kind: str) -> Iterator[Trial]:
    prefix, size, configs = TOWERED[kind]
    bare: Config = {"model_type": kind, "architectures": [prefix + GENERATION]}
    yield families.step(f"{kind} defaults", bare, None)
    first, second = (bare_config(kind) | config for config in configs)
    yield families.step(f"{kind} 2", second, TRAIN, WITHIN)
    yield families.generation(f"{kind} 2", second, "bf16", (3, 96, 2))
    if kind == "qwen3_vl":
        # The tower's adapters count though it is not called.
        targets = {"target_modules": ["proj", "pos_embed", "q_proj"]}
        yield families.adapted(f"{kind} 1", first, targets, WITHIN)
    batch = Batch(2, 64, 2, *size)
    for settings in (TRAIN, CHECKPOINT | {"autocast": "bf16"}, {"mode": "generate"} | BF16):
        yield with_images(f"{kind} 1", first, settings, batch)
    yield with_images(f"{kind} 1", first, TRAIN | BF16, batch, LORA)
    yield with_images(f"{kind} 1", first, CHECKPOINT | BF16, batch, TEXT_LORA)
    text = "language_model" if kind == "llama4" else "model.language_model"
    for settings in (INFER, CHECKPOINT | BF16, TRAIN | {"freeze": text}):
        yield with_images(f"{kind} 2", second, settings, Batch(3, 40, 1, *size))


def more_cases() -> Iterator[Trial]:
    for kind in TOWERED:
        yield from towered_cases(kind)
    llava = {"model_type": "llava", "architectures": ["Llava" + GENERATION]} | IMAGE_INDEX
    pixtral = both(GROUPED | {"model_type": "mistral"}, TOWER | {"model_type": "pixtral"})
    pixtral |= {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
    yield with_images("llava pixtral", llava | pixtral, TRAIN, Batch(2, 64, 2, 22, 16))
    frozen = CHECKPOINT | {"freeze": "model.language_model"}
    yield with_images("llava pixtral", llava | pixtral, frozen, Batch(2, 64, 2, 22, 16))
    neox = both(GROUPED | {"model_type": "gpt_neox"}, TOWER)
    yield with_images("llava gpt_neox", llava | neox, TRAIN, Batch(2, 80, 1, 0, 0))
    for kind, (prefix, configs) in TEXT_ONLY.items():
        bare = {"model_type": kind, "architectures": [prefix + LM]}
        yield families.step(f"{kind} defaults", bare, None)
        for index, config in enumerate(configs, 1):
            for settings in (INFER, TRAIN | BF16, CHECKPOINT | {"autocast": "bf16"}):
                yield families.step(f"{kind} {index}", bare | config, settings, WITHIN)
        yield families.generation(f"{kind} 1", bare | configs[0], "f32", (24, 13, 5))
        yield families.generation(f"{kind} 2", bare | configs[1], "f32", (3, 96, 2))
