"""The descendants of DeepSeek-V3, most of which pick or compress the keys that they read."""

from collections.abc import Iterator

from families import Trial, generation
from huggingface_cases import BIASED, LATENT, LM, SMALL, TIED, Config, Families

MIXED: Config = {"num_hidden_layers": 3, "mlp_layer_types": ["sparse", "dense", "sparse"]}
INDEXED = LATENT | {
    "n_group": 4,
    "topk_group": 2,
    "index_n_heads": 6,
    "index_head_dim": 24,
    "index_topk": 10,
}
COMPRESSED = {key: value for key, value in SMALL.items() if key != "intermediate_size"} | {
    "num_hidden_layers": 3,
    "compress_ratios": [0, 4, 128, 0],
    "compress_rate_hca": 8,
    "num_hash_layers": 1,
    "head_dim": 32,
    "qk_rope_head_dim": 8,
    "q_lora_rank": 40,
    "o_groups": 2,
    "o_lora_rank": 24,
    "sliding_window": 16,
    "index_n_heads": 3,
    "index_head_dim": 16,
    "index_topk": 5,
    "hc_sinkhorn_iters": 4,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 48,
}
# As transformers saves it, with rates that divide neither the length nor the sizes. Each run of
# decoding passes a multiple of 7: willfit takes every run to complete an entry, and is high for one
# that ends sooner.
SAVED: Config = {
    "layer_types": [
        "compressed_sparse_attention",
        "heavily_compressed_attention",
        "compressed_sparse_attention",
    ],
    "mlp_layer_types": ["moe", "hash_moe", "moe"],
    "compress_rates": {"compressed_sparse_attention": 7, "heavily_compressed_attention": 5},
    "compress_rate_hca": None,
    "partial_rotary_factor": 0.5,
    "hc_mult": 3,
    "mlp_bias": True,
    "scoring_func": "sigmoid",
    "attention_dropout": 0.1,
}

FAMILIES: Families = {
    "glm4_moe_lite": (
        "Glm4MoeLite",
        [LM, "Model"],
        LATENT | {"first_k_dense_replace": 0},
        [MIXED | TIED | BIASED | {"q_lora_rank": None, "rope_interleave": False, "head_dim": 12}],
    ),
    "deepseek_v32": (
        "DeepseekV32",
        [LM, "Model"],
        INDEXED,
        [MIXED | TIED | BIASED | {"index_n_heads": 32, "index_topk": 2048, "num_experts": 12}],
    ),
    "glm_moe_dsa": (
        "GlmMoeDsa",
        [LM],
        INDEXED,
        [
            MIXED | {"indexer_types": ["full", "shared", "full"], "v_head_dim": 24},
            {"num_hidden_layers": 3, "index_topk_pattern": "FSS", "index_n_heads": 32},
            {"num_hidden_layers": 4, "index_topk_freq": 2, "index_skip_topk_offset": 1},
        ],
    ),
    "deepseek_v4": (
        "DeepseekV4",
        [LM, "Model"],
        COMPRESSED,
        [
            SAVED | TIED,
            {"compress_ratios": None, "num_hidden_layers": 4, "compress_rate_hca": None},
            {"index_n_heads": 64, "hc_sinkhorn_iters": 20},
        ],
    ),
}


def more_cases() -> Iterator[Trial]:
    """Decoding for so long that the compressed entries are most of the cache."""
    config = {"model_type": "deepseek_v4", "architectures": ["DeepseekV4" + LM]} | COMPRESSED
    yield generation("deepseek_v4", config, "f32", (16, 2, 159))
