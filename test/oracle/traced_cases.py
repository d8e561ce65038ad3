"""A shrunken config for each causal type of transformers."""

from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

Config = dict[str, Any]
CLASSES: dict[str, str] = dict(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)

# Each size, and the keys that the types have for it.
SIZES = {
    0: "pad_token_id num_nextn_predict_layers mtp_num_hidden_layers",
    1: """bos_token_id decoder_start_token_id first_k_dense_replace n_group topk_group n_groups
        mamba_n_groups num_dense_layers n_shared_experts num_shared_experts""",
    2: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth
        num_decoder_layers num_encoder_layers num_blocks num_key_value_heads num_experts_per_tok
        moe_topk moe_k moe_top_k top_k_experts eos_token_id linear_num_key_heads
        num_global_key_value_heads swa_num_key_value_heads""",
    4: """num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads
        encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads
        num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num
        linear_num_value_heads linear_num_heads index_n_heads swa_num_attention_heads""",
    8: """qk_rope_head_dim rotary_dim mamba_n_heads mamba_d_state state_size time_step_rank
        mamba_dt_rank hidden_size_per_layer_input laurel_rank""",
    16: """head_dim v_head_dim qk_nope_head_dim dim_head d_head kv_channels attention_head_size
        linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_head index_head_dim
        swa_head_dim global_head_dim""",
    32: """sliding_window window_size attention_window_size sliding_window_size local_attention
        attention_chunk_size kv_lora_rank q_lora_rank moe_intermediate_size index_topk block_size
        expert_ffn_hidden_size shared_intermediate_size shared_expert_intermediate_size
        mamba_chunk_size chunk_size""",
    64: """hidden_size n_embd d_model emb_dim embedding_dim embedding_size input_embedding_size
        output_embedding_size lru_width attention_hidden_size embed_dim""",
    128: """intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim n_inner d_inner dff dim_ff
        ffn_hidden_size feed_forward_size mamba_d_ssm dense_intermediate_size
        prefix_dense_intermediate_size""",
    320: "vocab_size vocab_size_per_layer_input decoder_vocab_size",
}
SMALL = {key: size for size, keys in SIZES.items() for key in keys.split()}

# What the rules above do not get right.
ROPE = {"rope_type": "default", "rope_theta": 10_000.0}
GEMMA_3N = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "intermediate_size": 128,
}
TINY_TOWER = {"architecture": "test_resnet", "vocab_size": 8, "vocab_offset": 304}
TINY_AUDIO = {"conf_num_hidden_layers": 1, "vocab_size": 8, "vocab_offset": 312}
QWEN_4 = {
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 32,
    "indexer_compress_ratio": 4,
    "hc_lowrank": 8,
}
BLT_PART = {"hidden_size_global": 64, "intermediate_size": 128, "num_key_value_heads": 4}
CHANGES: dict[str, Config] = {
    "bamba": {"attn_layer_indices": [1]},
    "blt": {
        "encoder_hash_byte_group_vocab": 64,
        "encoder_config": BLT_PART,
        "decoder_config": BLT_PART,
    },
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": ROPE | {"mrope_section": [2, 2, 4]}}
    },
    "dbrx": {
        "attn_config": {"rope_theta": 10_000.0, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 64},
    },
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gemma3n": {"text_config": GEMMA_3N, "vision_config": TINY_TOWER, "audio_config": TINY_AUDIO},
    "gemma3n_text": GEMMA_3N,
    "gemma4_unified": {"text_config": {"global_head_dim": 32}},
    "gemma4_unified_text": {"global_head_dim": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"num_experts_per_token": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"head_dim": 8, "num_layers": 1},
    "qwen4_exp": {"text_config": QWEN_4},
    "qwen4_exp_text": QWEN_4,
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {
        "axial_pos_embds_dim": [32, 32],
        "axial_pos_shape": [8, 10],
        "attn_layers": ["local", "lsh"],
        "local_attn_chunk_length": 16,
        "lsh_attn_chunk_length": 16,
        "axial_pos_embds": False,
    },
    "roc_bert": {"pronunciation_embed_dim": 16, "shape_embed_dim": 16, "shape_vocab_size": 100},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["hybrid", "linear_attention", "hybrid"],
        "attention_hidden_size": 128,
    },
    "zamba2": {"attention_hidden_size": ..., "kv_channels": ...},
    "zaya": {"num_experts_per_tok": 1},
}


def shrink(default: Any) -> Config:
    stated = default.to_dict()
    small: Config = {}
    for key, value in stated.items():
        if key in default.sub_configs and isinstance(value, dict):
            named = {"model_type": value["model_type"]} if value.get("model_type") else {}
            small[key] = named | shrink(getattr(default, key))
        elif key in SMALL and type(value) is int and (value > 0 or "token" in key):
            small[key] = SMALL[key]
    if "kv_lora_rank" in small:
        small["num_key_value_heads"] = small["num_attention_heads"]
        small.pop("head_dim", None)
    if stated.get("is_decoder") is False:
        small["is_decoder"] = True
    # One layer of each kind.
    for key in ("layer_types", "mlp_layer_types", "layers_block_type", "indexer_types"):
        if isinstance(stated.get(key), list):
            kinds = list(dict.fromkeys(stated[key]))
            small[key] = [kinds[0], kinds[-1]]
    return small


def config_for(kind: str) -> Config:
    changes = CHANGES.get(kind, {})
    config = shrink(transformers.AutoConfig.for_model(kind))
    for key, value in changes.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    kept = {key: value for key, value in config.items() if value is not ...}
    return {"model_type": kind, "architectures": [CLASSES[kind]]} | kept
