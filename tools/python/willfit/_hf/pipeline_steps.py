"""What diffusers' pipelines and its scripts for LoRA do with their models, as modules to trace.

Every step of denoising needs the same memory, so one is run, with Euler's update for a scheduler.
"""

from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn import functional


class Pipeline(nn.Module):  # type: ignore[misc]
    """Out of training it makes images. In training it gives the denoiser's loss on some."""

    needs: ClassVar[tuple[str, ...]]
    # The lengths that the prompt is padded to, unless an encoder's config has one.
    long_prompt: ClassVar[int] = 0
    upcasts_vae: ClassVar[bool] = False

    def __init__(self, models: dict[str, Any]) -> None:
        super().__init__()
        for name, model in models.items():
            setattr(self, name, model.requires_grad_(name in ("unet", "transformer")))
        self.scale = 2 ** (len(self.vae.config.block_out_channels) - 1)

    @property
    def denoiser(self) -> Any:
        return getattr(self, self.needs[0])

    @property
    def is_guided(self) -> bool:
        """Whether each image is also denoised without its prompt."""
        return True

    @property
    def side_unit(self) -> int:
        """A side's pixels must be a multiple of this."""
        return int(self.scale)

    @property
    def default_side(self) -> int:
        return int(self.denoiser.config.sample_size * self.scale)

    def train(self, mode: bool = True) -> Any:
        super().train(False)
        self.training = mode
        self.denoiser.train(mode)
        return self

    def encode(self, tokens: Any) -> list[Any]:
        raise NotImplementedError

    def denoise(self, latents: Any, timesteps: Any, conditions: list[Any]) -> Any:
        raise NotImplementedError

    def long_tokens(self, tokens: Any) -> Any:
        return torch.zeros(tokens.shape[0], self.long_prompt, dtype=torch.long)

    def forward(self, tokens: Any, height: int, width: int) -> Any:
        return (self.loss if self.training else self.images)(tokens, height, width)

    def images(self, tokens: Any, height: int, width: int) -> Any:
        conditions = self.encode(tokens)
        if self.is_guided:
            negative = self.encode(tokens)
            conditions = [torch.cat(pair) for pair in zip(negative, conditions, strict=True)]
        shape = (self.vae.config.latent_channels, height // self.scale, width // self.scale)
        latents = torch.randn(tokens.shape[0], *shape, dtype=conditions[0].dtype)
        # The step before left its prediction, and the two halves that it was made of.
        noise = torch.empty_like(latents)
        given = torch.cat([latents] * 2) if self.is_guided else latents
        halves = torch.empty_like(given).chunk(2) if self.is_guided else ()
        noise = self.denoise(given, torch.ones(given.shape[0]), conditions)
        if self.is_guided:
            halves = noise.chunk(2)
            noise = halves[0] + 5.0 * (halves[1] - halves[0])
        latents = (latents.float() + 0.5 * noise).to(noise.dtype)
        images = self.vae.decode((latents / 0.5).to(self.vae.dtype), return_dict=False)[0]
        return (images * 0.5 + 0.5).clamp(0, 1)

    def loss(self, tokens: Any, height: int, width: int) -> Any:
        pixels = torch.empty(tokens.shape[0], self.vae.config.in_channels, height, width)
        latents = self.vae.encode(pixels.to(self.vae.dtype)).latent_dist.sample()
        latents = (latents * 0.5).to(self.denoiser.dtype)
        noise = torch.randn_like(latents)
        noisy = 0.5 * latents + 0.5 * noise
        # With LoRA and checkpoints, a frozen embedding's output is made to need a gradient.
        with torch.no_grad():
            conditions = self.encode(tokens)
        prediction = self.denoise(noisy, torch.ones(tokens.shape[0]), conditions)
        return functional.mse_loss(prediction.float(), noise.float())


def clip_states(encoder: Any, tokens: Any) -> tuple[Any, Any]:
    """The states before the last layer, and the first output."""
    outputs = encoder(tokens, output_hidden_states=True)
    return outputs.hidden_states[-2], outputs[0]


class StableDiffusionPipeline(Pipeline):
    needs: ClassVar[tuple[str, ...]] = ("unet", "vae", "text_encoder")

    @property
    def is_guided(self) -> bool:
        return self.unet.config.time_cond_proj_dim is None

    def encode(self, tokens: Any) -> list[Any]:
        return [self.text_encoder(tokens)[0]]

    def denoise(self, latents: Any, timesteps: Any, conditions: list[Any]) -> Any:
        return self.unet(latents, timesteps, conditions[0], return_dict=False)[0]


class StableDiffusionXLPipeline(StableDiffusionPipeline):
    needs = ("unet", "vae", "text_encoder", "text_encoder_2")
    upcasts_vae = True

    def encode(self, tokens: Any) -> list[Any]:
        first = clip_states(self.text_encoder, tokens)[0]
        second, pooled = clip_states(self.text_encoder_2, tokens)
        return [torch.cat([first, second], dim=-1), pooled]

    def denoise(self, latents: Any, timesteps: Any, conditions: list[Any]) -> Any:
        states, pooled = conditions
        added = {"text_embeds": pooled, "time_ids": pooled.new_zeros(pooled.shape[0], 6)}
        return self.unet(latents, timesteps, states, added_cond_kwargs=added, return_dict=False)[0]


class StableDiffusion3Pipeline(Pipeline):
    needs = ("transformer", "vae", "text_encoder", "text_encoder_2")
    long_prompt = 256

    @property
    def side_unit(self) -> int:
        return int(self.scale * self.transformer.config.patch_size)

    def encode(self, tokens: Any) -> list[Any]:
        first, first_pooled = clip_states(self.text_encoder, tokens)
        second, second_pooled = clip_states(self.text_encoder_2, tokens)
        short = torch.cat([first, second], dim=-1)
        if hasattr(self, "text_encoder_3"):
            long = self.text_encoder_3(self.long_tokens(tokens))[0]
        else:
            long = short.new_zeros(*tokens.shape, self.transformer.config.joint_attention_dim)
        short = functional.pad(short, (0, long.shape[-1] - short.shape[-1]))
        return [torch.cat([short, long], dim=-2), torch.cat([first_pooled, second_pooled], dim=-1)]

    def denoise(self, latents: Any, timesteps: Any, conditions: list[Any]) -> Any:
        return self.transformer(latents, *conditions, timesteps, return_dict=False)[0]


class FluxPipeline(Pipeline):
    needs = ("transformer", "vae", "text_encoder", "text_encoder_2")
    long_prompt = 512

    @property
    def is_guided(self) -> bool:
        return False

    @property
    def side_unit(self) -> int:
        return int(2 * self.scale)

    @property
    def default_side(self) -> int:
        return int(128 * self.scale)

    def encode(self, tokens: Any) -> list[Any]:
        pooled = self.text_encoder(tokens).pooler_output
        return [self.text_encoder_2(self.long_tokens(tokens))[0], pooled]

    def denoise(self, latents: Any, timesteps: Any, conditions: list[Any]) -> Any:
        """Each square of four latents is one token."""
        count, channels, rows, columns = latents.shape
        squares = latents.view(count, channels, rows // 2, 2, columns // 2, 2)
        packed = squares.permute(0, 2, 4, 1, 3, 5).reshape(count, -1, channels * 4)
        timesteps = timesteps.to(latents.dtype)
        packed = self.transformer(
            packed,
            *conditions,
            timesteps,
            img_ids=latents.new_zeros(packed.shape[1], 3),
            txt_ids=latents.new_zeros(conditions[0].shape[1], 3),
            guidance=timesteps.float() if self.transformer.config.guidance_embeds else None,
            return_dict=False,
        )[0]
        squares = packed.view(count, rows // 2, columns // 2, channels, 2, 2)
        return squares.permute(0, 3, 1, 4, 2, 5).reshape(count, channels, rows, columns)


PIPELINES: dict[str, type[Pipeline]] = {
    each.__name__: each
    for each in (
        StableDiffusionPipeline,
        StableDiffusionXLPipeline,
        StableDiffusion3Pipeline,
        FluxPipeline,
    )
}
