"""For record.py: each case's keys, beyond the usual ones, and the optional tensors that it has."""

CONTEXT = 16384
DEPTH = 12
USUAL = {
    "block_count": DEPTH,
    "context_length": 32768,
    "embedding_length": 1024,
    "feed_forward_length": 3584,
    "vocab_size": 4096,
    "attention.head_count": 16,
    "attention.head_count_kv": 4,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
LAYER_NORM = {"attention.layer_norm_rms_epsilon": None, "attention.layer_norm_epsilon": 1e-5}
WHOLE_HEADS = {"attention.head_count_kv": None}
WINDOW = {"attention.sliding_window": 1024}
PATTERN = WINDOW | {"attention.sliding_window_pattern": [i % 3 != 2 for i in range(DEPTH)]}
SECTIONS = {"rope.dimension_sections": [8, 12, 12, 0]}
MOE = {"expert_count": 16, "expert_used_count": 2, "expert_feed_forward_length": 512}
SHARED = MOE | {
    "expert_shared_count": 1,
    "expert_shared_feed_forward_length": 512,
    "leading_dense_block_count": 1,
    "expert_gating_func": 2,
    "expert_weights_scale": 1.0,
}
SCALES = dict.fromkeys(["logit_scale", "residual_scale", "embedding_scale", "attention.scale"], 1.0)
LATENT = {
    "attention.head_count_kv": 16,
    "attention.key_length": 192,
    "attention.value_length": 128,
    "attention.q_lora_rank": 768,
    "attention.kv_lora_rank": 512,
    "rope.dimension_count": 64,
}
ABSORBED = LATENT | {
    "attention.head_count_kv": 1,
    "attention.key_length": 576,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "attention.value_length_mla": 128,
}
MAMBA = {"ssm.conv_kernel": 4, "ssm.inner_size": 2048, "ssm.state_size": 128}
MAMBA |= {"ssm.time_step_rank": 32}
MAMBA2 = MAMBA | {"ssm.group_count": 2}
DELTA = MAMBA | {"ssm.time_step_rank": 16, "ssm.group_count": 8, "full_attention_interval": 4}
NO_HEADS = {"attention.head_count": 0, "attention.head_count_kv": None, "feed_forward_length": 0}
HYBRID = {"attention.head_count_kv": [4 * (i % 4 == 3) for i in range(DEPTH)]}
SEPARATE = HYBRID | {"feed_forward_length": [3584 * (i % 2 == 0) for i in range(DEPTH)]}
NEXT = {"nextn_predict_layers": 1}
GEMMA4 = PATTERN | {
    "embedding_length_per_layer_input": 0,
    "attention.key_length": 256,
    "attention.value_length": 256,
    "attention.key_length_swa": 128,
    "attention.value_length_swa": 128,
}


def alike(names, keys):
    return dict.fromkeys(names.split(), keys)


RMS_NORMED = (
    "arcee deci ernie4_5 exaone exaone4 gemma hunyuan-dense internlm2 llama maincoder "
    "minicpm mistral3 olmo2 openelm plamo qwen2 qwen3 refact seed_oss smollm3 xverse bitnet"
)
LAYER_NORMED = "codeshell command-r falcon nemotron olmo stablelm starcoder starcoder2 phi2"
KEYS = {
    **alike(RMS_NORMED, {}),
    **alike(LAYER_NORMED, LAYER_NORM),
    **alike("bloom gpt2 jais jais2 mpt orion", LAYER_NORM | WHOLE_HEADS),
    **alike("gemma2 gemma3 llama/window olmo2/window phi3 plamo3", WINDOW),
    **alike("arctic minimax-m2 olmoe phimoe qwen3moe", MOE),
    **alike("bailingmoe bailingmoe2 deepseek hunyuan-moe qwen2moe", SHARED),
    **dict.fromkeys(["qwen2vl", "qwen3vl"], SECTIONS),
    **dict.fromkeys(["baichuan", "qwen"], WHOLE_HEADS),
    "afmoe": SHARED | WINDOW,
    "apertus": {f"xielu.{name}": 1.0 for name in ["alpha_n", "alpha_p", "beta", "eps"]},
    "chatglm": {},
    "cohere2": LAYER_NORM | WINDOW | SCALES,
    "dbrx": LAYER_NORM | MOE | {"attention.clamp_kqv": 8.0},
    "deepseek2": SHARED | ABSORBED,
    "deepseek2/expanded": SHARED | LATENT,
    "dots1": SHARED | WHOLE_HEADS,
    "ernie4_5-moe": SHARED | {"interleave_moe_layer_step": 1},
    "exaone-moe": SHARED | WINDOW,
    "exaone4/window": WINDOW | {"block_count": 64},
    "falcon-h1": MAMBA2,
    "gemma3/pattern": WINDOW | {"attention.sliding_window_pattern": 3},
    "gemma3n": WINDOW | {"block_count": 30, "embedding_length_per_layer_input": 256},
    "gemma4": GEMMA4,
    "gemma4/moe": GEMMA4 | MOE,
    "gemma4/sharing": GEMMA4
    | {"embedding_length_per_layer_input": 256, "attention.shared_kv_layers": 6},
    "glm4": {},
    "glm4moe": SHARED,
    "glm4moe/next": SHARED | NEXT,
    "gpt-oss": MOE | WINDOW,
    "gptneox": LAYER_NORM | WHOLE_HEADS | {"use_parallel_residual": True},
    "granite": SCALES,
    "granitehybrid": MAMBA2 | HYBRID | SHARED,
    "granitemoe": SCALES | MOE,
    "jamba": MAMBA | HYBRID | MOE,
    "kimi-linear": SHARED
    | ABSORBED
    | {
        "attention.head_count_kv": [int(i % 4 == 3) for i in range(DEPTH)],
        "ssm.conv_kernel": 4,
        "kda.head_dim": 128,
    },
    "lfm2": HYBRID | {"shortconv.l_cache": 3},
    "lfm2/window": HYBRID | WINDOW | {"shortconv.l_cache": 3},
    "lfm2moe": HYBRID | SHARED | {"shortconv.l_cache": 3},
    "llama/deep": {"block_count": 80},
    "llama/mixtral": MOE | {"expert_count": 8},
    "llama4": MOE | {"interleave_moe_layer_step": 2},
    "mamba": MAMBA | NO_HEADS,
    "mamba2": MAMBA2 | NO_HEADS | {"attention.head_count": 32},
    "mimo2": MOE | PATTERN,
    "minicpm3": LATENT,
    "minimax-m2": SHARED,
    "mistral4": SHARED | ABSORBED,
    "nemotron_h": MAMBA2 | SEPARATE,
    "nemotron_h_moe": MAMBA2 | SEPARATE | SHARED,
    "olmoe": MOE | WHOLE_HEADS,
    "qwen2/odd": {
        "embedding_length": 896,
        "attention.head_count": 14,
        "attention.head_count_kv": 2,
    },
    "qwen35": DELTA | SECTIONS,
    "qwen35moe": DELTA | SECTIONS | SHARED,
    "qwen3next": DELTA | SHARED,
    "qwen3vlmoe": MOE | SECTIONS,
    "smallthinker": SHARED | WINDOW,
    "step35": SHARED | PATTERN,
}

# Before a colon are the blocks that have it, by their remainders of 4.
HEAD = "output.weight"
GATED = "012:attn_qkv.weight 012:attn_gate.weight"
ROUTER = "*:ffn_gate_inp.weight"
EXPERTS = f"{ROUTER} *:ffn_gate_exps.weight *:ffn_up_exps.weight *:ffn_down_exps.weight"
OPTIONAL = {
    "llama": HEAD,
    "llama/mixtral": f"{HEAD} *:ffn_gate_exps.weight",
    "codeshell": "token_embd.weight",
    "gemma3n": HEAD,
    "gemma4": f"{HEAD} *:attn_v.weight",
    "gemma4/moe": f"{HEAD} {ROUTER}",
    "gemma4/sharing": HEAD,
    "jamba": ROUTER,
    "mimo2": EXPERTS,
    "step35": EXPERTS,
    "granitemoe": "*:ffn_gate_exps.weight",
    "granitehybrid": "*:ffn_gate_exps.weight 012:ssm_conv1d.bias",
    "falcon-h1": "*:ssm_conv1d.bias *:ssm_norm.weight",
    "nemotron_h": "1:ssm_conv1d.bias",
    "nemotron_h_moe": "1:ssm_conv1d.bias",
    "mamba2": "*:ssm_conv1d.bias",
    "phi3": "*:attn_qkv.weight",
    **dict.fromkeys(["qwen35", "qwen35moe", "qwen3next"], GATED),
}
CASES = {name: (keys, OPTIONAL.get(name, "")) for name, keys in KEYS.items()}

MIXED = "llama llama/deep llama/mixtral qwen2/odd phi3 falcon qwen2moe deepseek2 qwen35"
# A `+` stands for an importance matrix.
MIXES = (
    "F16 Q8_0 Q6_K Q5_1 Q5_K_M Q5_K_S Q5_0 Q4_1 Q4_K_M IQ4_NL Q4_K_S Q4_0 MXFP4_MOE IQ4_XS Q3_K_L "
    "Q3_K_M IQ3_M IQ3_S Q3_K_S IQ3_XS IQ3_XXS+ Q2_K Q2_K_S IQ2_M IQ2_S IQ2_XS TQ2_0 IQ2_XXS TQ1_0 "
    "IQ1_M IQ1_S Q4_0+ Q5_0+ IQ4_XS+"
)
