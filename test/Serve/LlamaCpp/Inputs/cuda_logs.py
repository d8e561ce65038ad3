"""Compares with published logs of CUDA builds: python cuda_logs.py LOGS.json

A log has a model's sizes but not its tensors' types, so its weights cannot be compared.
"""

import json
import sys
import tempfile
from pathlib import Path

from check import logged, serve
from headers import BLOCKS, qualified, stored, write_sparse

Q6_K = 14
BLOCKS[Q6_K] = (256, 210)
# A log that names no build has the input for embeddings that the later ones have.
USUAL_BUILD = 8854


def attention(name, keys, block):
    width, heads = keys["embedding_length"], keys["attention.head_count"]
    kv_heads = keys["attention.head_count_kv"]
    size = keys.get("attention.key_length", width // heads)
    is_windowed = name == "gemma4" and keys["attention.sliding_window_pattern"][block]
    if name == "gemma4":
        kv_heads, size = kv_heads[block], keys["attention.key_length_swa"] if is_windowed else size
    shapes = {
        "attn_q": [width, heads * size * (2 if "qwen35" in name else 1)],
        "attn_k": [width, kv_heads * size],
        "attn_output": [heads * size, width],
    }
    if name != "gemma4" or is_windowed:
        shapes["attn_v"] = shapes["attn_k"]
    if name.startswith(("qwen3", "gemma4")):
        shapes |= {"attn_q_norm": [size], "attn_k_norm": [size]}
    return shapes


def delta_rule(keys):
    width, inner, heads = (
        keys["embedding_length"],
        keys["ssm.inner_size"],
        keys["ssm.time_step_rank"],
    )
    mixed = inner + 2 * keys["ssm.group_count"] * keys["ssm.state_size"]
    return {
        "attn_qkv": [width, mixed],
        "attn_gate": [width, inner],
        "ssm_conv1d": [keys["ssm.conv_kernel"], mixed],
        "ssm_alpha": [width, heads],
        "ssm_beta": [width, heads],
        "ssm_dt.bias": [heads],
        "ssm_a.": [heads],
        "ssm_norm": [keys["ssm.state_size"]],
        "ssm_out": [inner, width],
    }


def feed_forward(name, keys):
    width, shapes = keys["embedding_length"], {}

    def gated(suffix, hidden, *count):
        shapes.update({f"ffn_{part}{suffix}": [width, hidden, *count] for part in ("gate", "up")})
        shapes[f"ffn_down{suffix}"] = [hidden, width, *count]

    if "expert_count" in keys:
        shapes["ffn_gate_inp"] = [width, keys["expert_count"]]
        gated("_exps", keys["expert_feed_forward_length"], keys["expert_count"])
    if "expert_shared_feed_forward_length" in keys:
        shapes["ffn_gate_inp_shexp"] = [width]
        gated("_shexp", keys["expert_shared_feed_forward_length"])
    if "expert_count" not in keys or name == "gemma4":
        gated("", keys["feed_forward_length"])
    norms = ["attn_norm", "ffn_norm"]
    if name == "gemma4":
        norms += ["post_attention_norm", "pre_ffw_norm_2"]
        norms += ["post_ffw_norm", "post_ffw_norm_1", "post_ffw_norm_2"]
    return shapes | {norm: [width] for norm in norms}


def write_model(path, case):
    name, keys = case["architecture"], dict(case["hyperparameters"])
    if name == "gemma4":
        counts = keys["attention.head_count_kv"]
        keys["attention.sliding_window_pattern"] = [count == max(counts) for count in counts]
    table = [keys["embedding_length"], keys["vocab_size"]]
    shapes = {"token_embd.weight": table, "output.weight": table, "output_norm.weight": table[:1]}
    for block in range(keys["block_count"]):
        is_recurrent = (block + 1) % keys.get("full_attention_interval", 1)
        mixer = delta_rule(keys) if is_recurrent else attention(name, keys, block)
        for part, shape in (mixer | feed_forward(name, keys)).items():
            shapes[f"blk.{block}.{part.rstrip('.') if '.' in part else part + '.weight'}"] = shape
    tensors = stored(shapes)
    # The only run whose weights are copied into the compute buffer has this type.
    if case["file_type"] == "Q6_K":
        tensors = {each: (s, Q6_K if len(s) > 1 else t) for each, (s, t) in tensors.items()}
    write_sparse(path, qualified(name, keys), tensors)


def options_of(case, gpus):
    given = case["args"]
    return {
        "version": f"b{case.get('build', USUAL_BUILD)}",
        "ctx_size": given["ctx"],
        "ubatch_size": given["ubatch"],
        "parallel": given.get("parallel", 1),
        "n_gpu_layers": given["gpu_layers"],
        "gpus": gpus,
    } | {
        name: given[name]
        for name in ("kv_unified", "flash_attn", "cache_type_k", "cache_type_v")
        if name in given
    }


def main(logs):
    for case in json.loads(Path(logs).read_text()):
        theirs = case["logged"]
        gpus = [name for name in theirs["compute_mib"] if name != "CUDA_Host"]
        with tempfile.TemporaryDirectory() as folder:
            write_model(f"{folder}/model.gguf", case)
            log = serve(f"{folder}/model.gguf", options_of(case, len(gpus)))
        names = {name: f"CUDA{index}" for index, name in enumerate(gpus)}
        for kind, key in {"KV": "kv_mib", "RS": "recurrent_mib"}.items():
            for device, size in theirs.get(key, {}).items():
                ours = logged(log, names.get(device, device), kind)
                if abs(ours - size) > 0.01:
                    print("wrong:", case["id"], device, kind, ours, size)
        for device, size in theirs["compute_mib"].items():
            error = 100 * (logged(log, names.get(device, device), "compute") / size - 1)
            print("close:" if abs(error) <= 5 else "far:", case["id"], device, f"{error:+.1f}%")


if __name__ == "__main__":
    main(sys.argv[1])
