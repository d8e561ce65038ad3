"""Shrunken configs of the first Hugging Face families, and what `family_cases/` shares."""

from collections.abc import Iterator
from typing import Any

Config = dict[str, Any]
# By model type: the classes' prefix, the heads with the main one first, a config, and variations.
Families = dict[str, tuple[str, list[str], Config, list[Config]]]

# A small vocabulary puts the peak inside the layers, where the families differ.
SMALL: Config = {
    "hidden_size": 64,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 120,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 2,
}
GROUPED = SMALL | {"num_key_value_heads": 2}
GEMMA = GROUPED | {"head_dim": 24}
LATENT = SMALL | {
    "num_key_value_heads": 4,
    "moe_intermediate_size": 48,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "first_k_dense_replace": 1,
    "kv_lora_rank": 32,
    "q_lora_rank": 40,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
}
SIGLIP = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 64,
    "patch_size": 16,
}
WINDOW = {"sliding_window": 16}
SWITCHED = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
TIED, UNTIED = {"tie_word_embeddings": True}, {"tie_word_embeddings": False}
BIASED = {"attention_bias": True}
LM, SEQUENCE, TOKEN = "ForCausalLM", "ForSequenceClassification", "ForTokenClassification"
ANSWER, MASKED, GENERATION = "ForQuestionAnswering", "ForMaskedLM", "ForConditionalGeneration"

FAMILIES: Families = {
    "llama": (
        "Llama",
        [LM, "Model", SEQUENCE, TOKEN, ANSWER],
        GROUPED,
        [
            TIED | BIASED | {"mlp_bias": True, "head_dim": 32, "attention_dropout": 0.1},
            {"num_key_value_heads": None, "num_hidden_layers": 1, "hidden_act": "relu2"},
        ],
    ),
    "mistral": (
        "Mistral",
        [LM, ANSWER],
        GROUPED,
        [
            WINDOW | {"head_dim": 8},
            WINDOW | {"layer_types": ["full_attention", "sliding_attention"]},
        ],
    ),
    "mixtral": (
        "Mixtral",
        [LM, SEQUENCE],
        GROUPED | {"num_local_experts": 4},
        [WINDOW | TIED | {"router_jitter_noise": 0.1, "num_experts_per_tok": 3}],
    ),
    "qwen2": ("Qwen2", [LM, TOKEN], GROUPED | WINDOW, [SWITCHED | TIED]),
    "qwen3": ("Qwen3", [LM, "Model"], GROUPED, [SWITCHED | BIASED | {"head_dim": 32}]),
    "qwen3_moe": (
        "Qwen3Moe",
        [LM],
        GROUPED | {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 48},
        [
            SWITCHED | {"norm_topk_prob": True, "mlp_only_layers": [0], "head_dim": 32},
            BIASED | {"decoder_sparse_step": 2, "num_hidden_layers": 3},
        ],
    ),
    "gemma2": (
        "Gemma2",
        [LM, SEQUENCE],
        GEMMA,
        [WINDOW | UNTIED | BIASED | {"final_logit_softcapping": None}],
    ),
    "gemma3_text": (
        "Gemma3",
        [LM, "TextModel", "Text" + SEQUENCE],
        GEMMA | WINDOW | {"sliding_window_pattern": 2},
        [
            {
                "sliding_window_pattern": 6,
                "final_logit_softcapping": 30.0,
                "num_key_value_heads": 1,
            },
            {"use_bidirectional_attention": True},
        ],
    ),
    "gemma3": (
        "Gemma3",
        [GENERATION, "Model"],
        {
            "text_config": GEMMA | WINDOW | {"sliding_window_pattern": 2},
            "vision_config": SIGLIP | {"vision_use_head": False},
            "mm_tokens_per_image": 4,
            "image_token_index": 119,
        },
        [{"vision_config": SIGLIP}],
    ),
    "phi3": (
        "Phi3",
        [LM, TOKEN],
        SMALL,
        [WINDOW | {"num_key_value_heads": 2, "partial_rotary_factor": 0.75, "resid_pdrop": 0.1}],
    ),
    "olmo2": ("Olmo2", [LM, "Model", SEQUENCE], GROUPED, [TIED | BIASED | {"head_dim": 32}]),
    "gpt2": (
        "GPT2",
        ["LMHeadModel", "Model", SEQUENCE, TOKEN, ANSWER],
        {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 120, "pad_token_id": 1},
        [UNTIED | {"n_inner": 96, "attn_pdrop": 0.0, "activation_function": "quick_gelu"}],
    ),
    "gpt_neox": (
        "GPTNeoX",
        [LM, SEQUENCE, TOKEN],
        SMALL,
        [
            {"use_parallel_residual": False, "rotary_pct": 1.0, "hidden_dropout": 0.1},
            TIED | {"attention_bias": False, "hidden_act": "gelu_fast"},
        ],
    ),
    "opt": (
        "OPT",
        [LM, "Model", SEQUENCE, ANSWER],
        SMALL | {"ffn_dim": 176},
        [
            {"do_layer_norm_before": False, "word_embed_proj_dim": 32},
            UNTIED | {"enable_bias": False, "layer_norm_elementwise_affine": False},
        ],
    ),
    "deepseek_v2": (
        "DeepseekV2",
        [LM],
        LATENT,
        [
            {"q_lora_rank": None, "topk_method": "group_limited_greedy"}
            | {"n_group": 4, "topk_group": 2, "mlp_bias": True, "v_head_dim": 24}
        ],
    ),
    "deepseek_v3": (
        "DeepseekV3",
        [LM, SEQUENCE],
        LATENT | {"n_group": 4, "topk_group": 2},
        [BIASED | {"rope_interleave": False, "norm_topk_prob": False, "first_k_dense_replace": 0}],
    ),
    "gpt_oss": (
        "GptOss",
        [LM],
        GROUPED | WINDOW | {"head_dim": 16, "num_local_experts": 6, "intermediate_size": 64},
        [{"attention_bias": False, "attention_dropout": 0.1, "sliding_window": 128}],
    ),
    "bert": (
        "Bert",
        [MASKED, "Model", SEQUENCE, TOKEN, ANSWER, "ForPreTraining", "LMHeadModel"],
        SMALL,
        [
            UNTIED | {"attention_probs_dropout_prob": 0.0, "chunk_size_feed_forward": 24},
            {"architectures": ["Bert" + SEQUENCE], "num_labels": 1},
            {"architectures": ["Bert" + SEQUENCE], "problem_type": "multi_label_classification"},
            {"architectures": ["BertLMHeadModel"], "is_decoder": True},
        ],
    ),
    "roberta": ("Roberta", [MASKED, "Model", SEQUENCE, TOKEN, ANSWER, LM], SMALL, [UNTIED]),
    "vit": (
        "ViT",
        ["ForImageClassification", "Model"],
        SMALL | {"image_size": 48, "patch_size": 8, "num_labels": 10},
        [
            {"qkv_bias": False, "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1},
            {"image_size": [32, 64], "patch_size": [4, 8], "num_channels": 1},
        ],
    ),
    "t5": (
        "T5",
        [GENERATION, "Model", "EncoderModel", SEQUENCE, TOKEN, ANSWER],
        {"d_model": 64, "d_kv": 8, "d_ff": 176, "num_layers": 2, "num_heads": 4}
        | {"vocab_size": 120, "decoder_start_token_id": 0, "eos_token_id": 2},
        [
            UNTIED
            | {"feed_forward_proj": "gated-gelu", "num_decoder_layers": 1, "dropout_rate": 0.0}
        ],
    ),
}

# For the classes whose defaults cannot run.
NEEDED: dict[str, Config] = {
    "deepseek_v2": {"num_experts_per_tok": 6},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
}

INFER: Config = {"mode": "infer"}
TRAIN: Config = {"mode": "train"}
CHECKPOINT = TRAIN | {"checkpoint": "blocks"}
EVERY_WAY = [
    INFER,
    INFER | {"dtype": "bf16"},
    TRAIN,
    TRAIN | {"dtype": "bf16"},
    TRAIN | {"autocast": "bf16"},
    CHECKPOINT,
]


def cases(families: Families = FAMILIES) -> Iterator[tuple[str, Config, Config | None]]:
    """A name, a config and the settings of a step. Without settings, it is only to be counted."""
    for kind, (prefix, heads, small, variations) in families.items():
        bare: Config = {"model_type": kind, "architectures": [prefix + heads[0]]}
        yield f"{kind} defaults", bare | NEEDED.get(kind, {}), None
        for settings in EVERY_WAY:
            yield kind, bare | small, settings
        for index, variation in enumerate(variations, 1):
            for settings in (INFER, TRAIN, CHECKPOINT | {"autocast": "bf16"}):
                yield f"{kind} variation {index}", bare | small | variation, settings
        for head in heads[1:]:
            has_loss = not head.endswith("Model") or head == "LMHeadModel"
            for settings in [INFER, TRAIN][: 1 + has_loss]:
                yield f"{kind} {head}", bare | small | {"architectures": [prefix + head]}, settings
