"""Shrunken pipelines of diffusers: each is its `model_index.json` and its models' configs.

diffusion_cases.py NAME FOLDER    writes one as a folder
"""

import json
import sys
from pathlib import Path
from typing import Any

Config = dict[str, Any]
# A library, a class and a config.
Part = tuple[str, str, Config]

CLIP: Config = {
    "model_type": "clip_text_model",
    "vocab_size": 100,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "hidden_size": 16,
    "intermediate_size": 32,
    "projection_dim": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
T5: Config = {
    "model_type": "t5",
    "vocab_size": 100,
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 32,
    "num_layers": 1,
    "num_heads": 1,
    "feed_forward_proj": "gated-gelu",
}
VAE: Config = {
    "block_out_channels": [8, 16],
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
    "norm_num_groups": 4,
}
FLOW_VAE = VAE | {"shift_factor": 0.1, "use_quant_conv": False, "use_post_quant_conv": False}
UNET: Config = {
    "sample_size": 32,
    "block_out_channels": [16, 32],
    "layers_per_block": 1,
    "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
    "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
    "cross_attention_dim": 16,
    "attention_head_dim": 2,
    "norm_num_groups": 4,
}
XL_UNET = UNET | {
    "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
    "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
    "cross_attention_dim": 32,
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 8,
    "projection_class_embeddings_input_dim": 64,
}
JOINT: Config = {
    "in_channels": 4,
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "joint_attention_dim": 32,
}
SD3 = JOINT | {
    "sample_size": 32,
    "num_layers": 2,
    "out_channels": 4,
    "caption_projection_dim": 32,
    "pooled_projection_dim": 32,
    "pos_embed_max_size": 48,
    "qk_norm": "rms_norm",
}
FLUX = JOINT | {
    "in_channels": 16,
    "num_layers": 1,
    "num_single_layers": 1,
    "pooled_projection_dim": 16,
    "axes_dims_rope": [4, 6, 6],
    "guidance_embeds": True,
}
TEXT: Part = ("transformers", "CLIPTextModel", CLIP)
PROJECTED_TEXT: Part = ("transformers", "CLIPTextModelWithProjection", CLIP)
LONG_TEXT: Part = ("transformers", "T5EncoderModel", T5)


def pipeline(name: str, **parts: Part) -> tuple[Config, dict[str, Config]]:
    index = {"_class_name": name} | {key: list(part[:2]) for key, part in parts.items()}
    return index, {key: part[2] for key, part in parts.items()}


PIPELINES = {
    "sd": pipeline(
        "StableDiffusionPipeline",
        unet=("diffusers", "UNet2DConditionModel", UNET),
        vae=("diffusers", "AutoencoderKL", VAE),
        text_encoder=TEXT,
    ),
    "sdxl": pipeline(
        "StableDiffusionXLPipeline",
        unet=("diffusers", "UNet2DConditionModel", XL_UNET),
        vae=("diffusers", "AutoencoderKL", VAE),
        text_encoder=TEXT,
        text_encoder_2=PROJECTED_TEXT,
    ),
    "sd3": pipeline(
        "StableDiffusion3Pipeline",
        transformer=("diffusers", "SD3Transformer2DModel", SD3),
        vae=("diffusers", "AutoencoderKL", FLOW_VAE),
        text_encoder=PROJECTED_TEXT,
        text_encoder_2=PROJECTED_TEXT,
        text_encoder_3=LONG_TEXT,
    ),
    "flux": pipeline(
        "FluxPipeline",
        transformer=("diffusers", "FluxTransformer2DModel", FLUX),
        vae=("diffusers", "AutoencoderKL", FLOW_VAE),
        text_encoder=TEXT,
        text_encoder_2=LONG_TEXT,
    ),
}


def write_folder(name: str, folder: Path) -> None:
    index, configs = PIPELINES[name]
    for part, config in configs.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / part / "config.json").write_text(json.dumps(config))
    (folder / "model_index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    write_folder(sys.argv[1], Path(sys.argv[2]))
