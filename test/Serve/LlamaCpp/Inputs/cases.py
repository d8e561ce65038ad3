"""The models and options that llama.cpp's own buffers are recorded for."""

import json
import lzma
import sys
from pathlib import Path

GGUF = Path(__file__).resolve().parents[3] / "Import/Gguf/Inputs"
sys.path.append(str(GGUF))
from headers import recorded, write_sparse  # noqa: E402

RECORD = Path(__file__).with_name("recorded.json")
MODELS = json.loads(lzma.decompress((GGUF / "recorded.json.xz").read_bytes()))

# The commoner ones, which are run in every way.
NAMES = (
    "llama llama/mixtral llama4 mistral3 qwen2 qwen2moe qwen3 qwen3moe qwen3vl qwen3next qwen35 "
    "qwen35moe gemma2 gemma3 gemma3n gemma4 gemma4/moe gemma4/sharing phi2 phi3 gpt-oss deepseek2 "
    "deepseek2/expanded glm4 glm4moe minimax-m2 command-r cohere2 olmo2 granite granitehybrid "
    "nemotron_h_moe lfm2 falcon starcoder2 gpt2 smollm3"
)
ARCHITECTURES = NAMES.split()
ON_HOST = {
    "flash": {"ctx_size": 16384, "flash_attn": True},
    "products": {"ctx_size": 6000, "flash_attn": False, "parallel": 2, "ubatch_size": 256},
    # With a vocabulary of a real size, the logits lie above the holes that the blocks leave.
    "logits": {"ctx_size": 8192, "flash_attn": True, "vocabulary": 128000},
    "quantized": {
        "ctx_size": 32768,
        "flash_attn": True,
        "cache_type_k": "q8_0",
        "cache_type_v": "q8_0",
        "ubatch_size": 1024,
        "vocabulary": 64000,
    },
}
PLACED = ["llama", "gemma3", "qwen3moe", "gpt-oss", "qwen35"]
ON_GPUS = {
    "whole": {"n_gpu_layers": 99},
    "some": {"n_gpu_layers": 5},
    "none": {"n_gpu_layers": 0},
    "products": {"n_gpu_layers": 8, "flash_attn": False, "ctx_size": 2048},
    "host-experts": {"n_gpu_layers": 99, "n_cpu_moe": 7},
    "overridden": {"n_gpu_layers": 99, "override_tensor": r"blk\.[0-5]\.ffn_(up|down)=CPU"},
    "host-cache": {"n_gpu_layers": 99, "no_kv_offload": True},
    "no-copies": {"n_gpu_layers": 5, "no_op_offload": True},
    # The software driver has no pipeline, and an override turns that off on any other.
    "halves": {"n_gpu_layers": 99, "tensor_split": "1,1", "override_tensor": "blk.0.ffn_up=CPU"},
    "uneven": {"n_gpu_layers": 10, "tensor_split": "3,1"},
}


def cases():
    """Each name, with its architecture and options."""
    for model in MODELS:
        for name, options in ON_HOST.items():
            if model in ARCHITECTURES or name == "logits":
                yield f"{model}:{name}", model, {"parallel": 1} | options
    usual = {"ctx_size": 8192, "flash_attn": True, "parallel": 1, "vocabulary": 32000}
    for model in PLACED:
        for name, options in ON_GPUS.items():
            if "n_cpu_moe" not in options or "expert_count" in MODELS[model]["keys"]:
                yield f"{model}:gpu-{name}", model, usual | options


def write_model(path, model, options):
    """Gives the options that are llama.cpp's."""
    options, case = dict(options), MODELS[model]
    size = options.pop("vocabulary", case["keys"]["vocab_size"])
    by_token = ("token_embd.weight", "per_layer_token_embd.weight", "output.weight", "output.bias")
    shapes = {
        name: [*shape[:-1], size] if name in by_token else shape
        for name, shape in case["shapes"].items()
    }
    keys = case["keys"] | {"vocab_size": size}
    write_sparse(path, *recorded(case | {"keys": keys, "shapes": shapes}))
    return options
