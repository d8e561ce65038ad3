"""Decoders whose layers keep a state: linear attention, state-space scans and convolutions."""

from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import huggingface
from families import Trial, generation, step
from huggingface_cases import (
    ANSWER,
    BIASED,
    CHECKPOINT,
    GROUPED,
    INFER,
    LM,
    SEQUENCE,
    TIED,
    TOKEN,
    TRAIN,
    UNTIED,
    Config,
    Families,
)
from measure import Measurement

AUTOCAST = {"autocast": "bf16"}
# One operation stands for the delta rule's loop, so its peak is not exact.
WITHIN = 1.5

DELTA = GROUPED | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 16,
}
UNGROUPED = {
    "layer_types": None,
    "full_attention_interval": 3,
    "linear_num_value_heads": 2,
    "linear_value_head_dim": 80,
    "linear_conv_kernel_dim": 8,
    "partial_rotary_factor": 0.5,
}
EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 48,
    "shared_expert_intermediate_size": 80,
}
MAMBA = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "vocab_size": 120,
    "num_heads": 6,
    "head_dim": 16,
    "state_size": 8,
    "n_groups": 3,
    "chunk_size": 20,
}
NEMOTRON = GROUPED | {
    "hybrid_override_pattern": "M-*EM",
    "head_dim": 24,
    "mamba_num_heads": 4,
    "mamba_head_dim": 12,
    "ssm_state_size": 8,
    "n_groups": 2,
    "chunk_size": 20,
    "n_routed_experts": 8,
    "moe_intermediate_size": 48,
    "moe_shared_expert_intermediate_size": 80,
}
GRANITE = GROUPED | {
    "layer_types": ["mamba", "attention"],
    "mamba_n_heads": 8,
    "mamba_d_state": 8,
    "mamba_chunk_size": 20,
    "num_local_experts": 6,
    "shared_intermediate_size": 80,
}

FAMILIES: Families = {
    "qwen3_next": (
        "Qwen3Next",
        [LM, "Model", SEQUENCE, TOKEN, ANSWER],
        DELTA | EXPERTS,
        [UNGROUPED | TIED | BIASED | {"mlp_only_layers": [1], "norm_topk_prob": False}],
    ),
    "qwen3_5_text": ("Qwen3_5", [LM, "TextModel", "Text" + SEQUENCE], DELTA, [UNGROUPED | TIED]),
    "qwen3_5_moe_text": ("Qwen3_5Moe", [LM, "TextModel"], DELTA | EXPERTS, [UNGROUPED | BIASED]),
    "mamba2": (
        "Mamba2",
        [LM, "Model"],
        MAMBA,
        [
            TIED
            | {"expand": 1, "head_dim": 8, "n_groups": 6, "chunk_size": 4, "conv_kernel": 8}
            | {"use_bias": True, "use_conv_bias": False, "residual_in_fp32": False}
        ],
    ),
    "nemotron_h": (
        "NemotronH",
        [LM, "Model"],
        NEMOTRON,
        [
            {"layers_block_type": ["linear_attention", "moe", "full_attention", "moe"]}
            | {"moe_latent_size": 32}
            | {"mamba_n_groups": 4, "mamba_d_conv": 3, "mamba_chunk_size": 4, "n_group": 2}
            | {"mamba_conv_bias": False, "use_bias": True, "mlp_bias": True}
        ],
    ),
    "granitemoehybrid": (
        "GraniteMoeHybrid",
        [LM, "Model"],
        GRANITE,
        [
            TIED
            | BIASED
            | {"num_local_experts": 0, "position_embedding_type": "rope", "mamba_n_groups": 2}
            | {"mamba_expand": 1, "mamba_chunk_size": 4, "mamba_proj_bias": True}
        ],
    ),
    "lfm2": (
        "Lfm2",
        [LM, "Model"],
        GROUPED | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16},
        [
            UNTIED
            | {"layer_types": None, "full_attn_idxs": [0], "conv_bias": True, "conv_L_cache": 8}
            | {"block_ff_dim": 40, "block_auto_adjust_ff_dim": False},
            {"block_ffn_dim_multiplier": 1.3, "tie_embedding": False, "head_dim": 24},
        ],
    ),
}


def long_step(stem: str, config: Config, settings: Config, seq: int) -> Trial:
    """The usual steps are shorter than one chunk of the delta rule."""

    def run() -> Measurement:
        with mock.patch.object(huggingface, "SEQ", seq):
            return huggingface.run(config, settings)

    with mock.patch.object(huggingface, "SEQ", seq):
        trial = step(f"{stem} seq={seq}", config, settings, WITHIN)
    return replace(trial, run=run)


def more_cases() -> Iterator[Trial]:
    for kind, variation in (("qwen3_next", {}), ("qwen3_5_text", UNGROUPED)):
        prefix, _, small, _ = FAMILIES[kind]
        config = {"model_type": kind, "architectures": [prefix + LM]} | small | variation
        for seq in (128, 330):
            for settings in (INFER, TRAIN, TRAIN | AUTOCAST, CHECKPOINT, CHECKPOINT | AUTOCAST):
                yield long_step(kind, config, settings, seq)
        yield generation(kind, config, "bf16", (2, 330, 2))
