"""Decoders with attention in every layer."""

from collections.abc import Iterator

from families import Trial, adapted, config_of, generation
from huggingface_cases import (
    ANSWER,
    BIASED,
    GEMMA,
    GROUPED,
    LM,
    SEQUENCE,
    SMALL,
    SWITCHED,
    TIED,
    TOKEN,
    UNTIED,
    WINDOW,
    Config,
    Families,
)

CLASSIFIERS = [LM, SEQUENCE, TOKEN]
EVERY_HEAD = [*CLASSIFIERS, ANSWER]
ALTERNATING = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
WIDE_HEADS = {"head_dim": 32}
DROPPED = {"attention_dropout": 0.1}
QUARTER = {"partial_rotary_factor": 0.25}
EXPERTS: Config = {"num_experts_per_tok": 2, "moe_intermediate_size": 48}
GPT: Config = {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 120, "pad_token_id": 1}
FALCON: Config = {key: value for key, value in SMALL.items() if key != "intermediate_size"}

FAMILIES: Families = {
    "ministral": ("Ministral", [LM, ANSWER], GROUPED | {"head_dim": 16}, [ALTERNATING | TIED]),
    "ministral3": ("Ministral3", EVERY_HEAD, GEMMA, [WINDOW | TIED | DROPPED]),
    "qwen2_moe": (
        "Qwen2Moe",
        EVERY_HEAD,
        GROUPED | EXPERTS | {"num_experts": 6, "shared_expert_intermediate_size": 80},
        [
            SWITCHED | {"norm_topk_prob": True, "mlp_only_layers": [0], "qkv_bias": False},
            TIED | WIDE_HEADS | {"decoder_sparse_step": 2, "num_hidden_layers": 3},
        ],
    ),
    "granite": ("Granite", [LM, "Model"], GROUPED, [TIED | BIASED | {"mlp_bias": True}]),
    "granitemoe": (
        "GraniteMoe",
        [LM],
        GROUPED | {"num_local_experts": 4},
        [TIED | BIASED | {"num_experts_per_tok": 3, "intermediate_size": 32}],
    ),
    "gemma": (
        "Gemma",
        CLASSIFIERS,
        GEMMA,
        [
            UNTIED | BIASED | {"num_key_value_heads": 1, "hidden_act": "gelu"},
            {"use_bidirectional_attention": True},
        ],
    ),
    "cohere2": (
        "Cohere2",
        [LM],
        GROUPED | WINDOW | {"sliding_window_pattern": 2},
        [ALTERNATING | UNTIED | BIASED | WIDE_HEADS],
    ),
    "glm4": ("Glm4", CLASSIFIERS, GEMMA, [TIED | QUARTER | {"attention_bias": False}]),
    "glm4_moe": (
        "Glm4Moe",
        [LM],
        GROUPED | EXPERTS | {"n_routed_experts": 8},
        [
            BIASED | WIDE_HEADS | {"use_qk_norm": True, "n_group": 4, "topk_group": 2},
            QUARTER | {"first_k_dense_replace": 0, "n_shared_experts": 2, "norm_topk_prob": False},
        ],
    ),
    "minimax_m2": (
        "MiniMaxM2",
        [LM],
        GEMMA | {"num_local_experts": 8, "num_experts_per_tok": 2},
        [TIED | QUARTER | {"router_jitter_noise": 0.1, "intermediate_size": 32}],
    ),
    "olmo2": ("Olmo2", [LM], GROUPED, [TIED | BIASED | WIDE_HEADS]),
    "olmo3": ("Olmo3", [LM, SEQUENCE], GROUPED | WINDOW, [ALTERNATING | TIED | BIASED]),
    "olmoe": (
        "Olmoe",
        [LM],
        GROUPED | {"num_experts": 8, "num_experts_per_tok": 2},
        [BIASED | {"clip_qkv": 8.0, "norm_topk_prob": True, "intermediate_size": 32}],
    ),
    "phi": (
        "Phi",
        CLASSIFIERS,
        SMALL,
        [GROUPED | QUARTER | {"qk_layernorm": True, "resid_pdrop": 0.1, "embd_pdrop": 0.1}],
    ),
    "smollm3": (
        "SmolLM3",
        EVERY_HEAD,
        GROUPED | {"no_rope_layer_interval": 2},
        [SWITCHED | UNTIED | BIASED | {"no_rope_layers": [0, 1], "mlp_bias": True}],
    ),
    "starcoder2": (
        "Starcoder2",
        CLASSIFIERS,
        GROUPED | {"residual_dropout": 0.1, "embedding_dropout": 0.1},
        [WINDOW | UNTIED | DROPPED | {"use_bias": False, "residual_dropout": 0.0}],
    ),
    "nemotron": (
        "Nemotron",
        EVERY_HEAD,
        GROUPED,
        [TIED | BIASED | WIDE_HEADS | QUARTER | {"mlp_bias": True}],
    ),
    "mimo_v2_flash": (
        "MiMoV2Flash",
        [LM],
        GEMMA | WINDOW | EXPERTS | {"v_head_dim": 16, "n_routed_experts": 8},
        [
            ALTERNATING
            | BIASED
            | DROPPED
            | {"mlp_layer_types": ["sparse", "dense"], "n_group": 2, "num_key_value_heads": 1}
        ],
    ),
    "gpt_bigcode": (
        "GPTBigCode",
        CLASSIFIERS,
        GPT,
        [UNTIED | {"multi_query": False, "n_inner": 96, "attn_pdrop": 0.0}, {"attn_pdrop": 0.0}],
    ),
    "gptj": (
        "GPTJ",
        [LM, SEQUENCE, ANSWER],
        GPT | {"rotary_dim": 8, "n_positions": 128},
        [TIED | {"rotary_dim": 16, "n_inner": 96, "attn_pdrop": 0.1, "resid_pdrop": 0.1}],
    ),
    "bloom": (
        "Bloom",
        EVERY_HEAD,
        {"hidden_size": 64, "n_layer": 2, "n_head": 4, "vocab_size": 120, "pad_token_id": 1},
        [
            DROPPED | {"apply_residual_connection_post_layernorm": True, "hidden_dropout": 0.1},
            UNTIED | {"n_embed": 96, "n_head": 6, "pretraining_tp": 2, "slow_but_exact": True},
        ],
    ),
    "falcon": (
        "Falcon",
        EVERY_HEAD,
        FALCON,
        [
            {"new_decoder_architecture": True, "num_kv_heads": 2},
            {"new_decoder_architecture": True, "num_ln_in_parallel_attn": 1, "ffn_hidden_size": 96},
            DROPPED | {"alibi": True, "bias": True, "multi_query": False, "parallel_attn": False},
            UNTIED | {"multi_query": False, "hidden_dropout": 0.1, "activation": "relu"},
        ],
    ),
}


def more_cases() -> Iterator[Trial]:
    for kind in ("bloom", "falcon", "gemma", "gpt_bigcode", "gptj", "phi"):
        yield adapted(kind, config_of(FAMILIES, kind), {})
    with_alibi = config_of(FAMILIES, "falcon") | FAMILIES["falcon"][3][2]
    yield generation("falcon variation 3", with_alibi, "f32", (3, 96, 2))
