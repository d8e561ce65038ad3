#!/usr/bin/env python3
"""Hold traced pipelines against diffusers itself, on shrunken configs.

    diffusion.py [--only REGEX] [--measure] [--keep FOLDER] [--events]

Each is judged by a call of the pipeline, and by a step of training as diffusers' scripts for LoRA
take it. The real figures are kept in diffusion.json; --measure takes them again, and needs peft.
"""

import argparse
import json
import re
import sys
import tempfile
import types
import warnings
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusion_cases import PIPELINES, Config
from measure import Measurement, measure
from oracle import Case, RefusedError, print_difference

ROOT = Path(__file__).resolve().parents[2]
RECORDS = Path(__file__).with_suffix(".json")
BATCH, HEIGHT, WIDTH = 3, 64, 96
WITHIN_PERCENT = 2
TARGETS = r"(unet|transformer)\..*\.(to_q|to_k|to_v|to_out\.0)"
COMMON = f"--runtime cpu --batch {BATCH} -D height={HEIGHT} -D width={WIDTH}".split()
FLAGS = {
    "images": [*COMMON, "--mode", "infer"],
    "lora": [*COMMON, "--optimizer", "SGD()", "--lora", f"LoRA(4, {json.dumps(TARGETS)})"],
}
PLAIN = {"autocast": None, "accumulate": 1, "clip_grad_norm": None, "keep_output": "no"}


class Tokenizer:
    model_max_length = 77
    added_tokens_encoder = ()

    def tokenize(self, _: str) -> list[str]:
        return []

    def __call__(self, prompts: list[str], max_length: int = 4, **_: Any) -> Any:
        return types.SimpleNamespace(input_ids=torch.ones(len(prompts), max_length).long())


def build_part(entry: list[str], config: Config) -> Any:
    library, name = entry
    if library == "diffusers":
        return getattr(diffusers, name).from_config(config)
    model_class = getattr(transformers, name)
    return model_class(model_class.config_class.from_dict(config))


class Run(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, index: Config, configs: dict[str, Config]) -> None:
        super().__init__()
        self.parts = {name: build_part(index[name], config) for name, config in configs.items()}
        for name, part in self.parts.items():
            self.add_module(name, part)
        tokenizers = {name.replace("text_encoder", "tokenizer"): Tokenizer() for name in configs}
        given = {name: each for name, each in tokenizers.items() if name not in configs}
        if index["_class_name"] == "StableDiffusionPipeline":
            given |= dict.fromkeys(["safety_checker", "feature_extractor"])  # type: ignore[arg-type]
        is_flow = "transformer" in configs
        kind = "FlowMatchEulerDiscreteScheduler" if is_flow else "EulerDiscreteScheduler"
        scheduler = getattr(diffusers, kind)()
        self.pipeline = getattr(diffusers, index["_class_name"])(
            **self.parts, **given, scheduler=scheduler
        )
        self.pipeline.set_progress_bar_config(disable=True)

    def forward(self) -> Any:
        prompts = ["a prompt"] * BATCH
        if self.training:
            return self.loss(prompts)
        size = {"height": HEIGHT, "width": WIDTH}
        return self.pipeline(prompts, **size, num_inference_steps=2, output_type="pt").images

    def loss(self, prompts: list[str]) -> Any:
        pipeline = self.pipeline
        pixels = torch.rand(BATCH, 3, HEIGHT, WIDTH)
        latents = self.vae.encode(pixels).latent_dist.sample() * self.vae.config.scaling_factor
        noise = torch.randn_like(latents)
        noisy = 0.3 * latents + 0.7 * noise
        prediction = self.predict(pipeline, noisy, torch.rand(BATCH), prompts)
        return torch.nn.functional.mse_loss(prediction.float(), noise.float())

    def predict(self, pipeline: Any, noisy: Any, times: Any, prompts: list[str]) -> Any:
        once = {"num_images_per_prompt": 1, "do_classifier_free_guidance": False}
        if isinstance(pipeline, diffusers.StableDiffusionPipeline):
            return self.unet(noisy, times, pipeline.encode_prompt(prompts, "cpu", **once)[0]).sample
        if isinstance(pipeline, diffusers.StableDiffusionXLPipeline):
            states, _, pooled, _ = pipeline.encode_prompt(prompts, **once)
            added = {"text_embeds": pooled, "time_ids": torch.zeros(BATCH, 6)}
            return self.unet(noisy, times, states, added_cond_kwargs=added).sample
        if isinstance(pipeline, diffusers.StableDiffusion3Pipeline):
            states, _, pooled, _ = pipeline.encode_prompt(prompts, None, None, **once)
            return self.transformer(noisy, states, pooled, times).sample
        states, pooled, text_ids = pipeline.encode_prompt(prompts)
        rows, columns = noisy.shape[2] // 2, noisy.shape[3] // 2
        ids = pipeline._prepare_latent_image_ids(BATCH, rows, columns, "cpu", noisy.dtype)
        packed = pipeline._pack_latents(noisy, *noisy.shape)
        packed = self.transformer(packed, states, pooled, times, ids, text_ids, times).sample
        return pipeline._unpack_latents(packed, HEIGHT, WIDTH, pipeline.vae_scale_factor)


def run(name: str, mode: str) -> Measurement:
    model = Run(*PIPELINES[name]).eval()
    if mode == "lora":
        import peft

        model.requires_grad_(False)
        denoiser = model.parts.get("unet") or model.parts["transformer"]
        denoiser.add_adapter(
            peft.LoraConfig(r=4, target_modules=["to_q", "to_k", "to_v", "to_out.0"])
        )
        model.training = denoiser.train().training
    trained = [each for each in model.parameters() if each.requires_grad]
    scenario: Any = types.SimpleNamespace(
        make_model=lambda: model,
        example_inputs=lambda _: {},
        example_targets=lambda _: [],
        make_optimizers=lambda _: [torch.optim.SGD(trained)],
        compute_loss=lambda output, *_: output,
    )
    settings = {"mode": "train" if mode == "lora" else "infer", "zero_grad": "after_step"}
    return measure(scenario, PLAIN | settings, "cpu")


def trace(name: str, folder: Path) -> str:
    """In this process, since loading the libraries takes longer than a trace."""
    from willfit._hf.pipelines import pipeline_source

    path = folder / f"{name}.wf"
    if not path.exists():
        path.write_text(pipeline_source(*PIPELINES[name]))
    return path.read_text()


def judge(name: str, mode: str, source: str, measured: Config, shows_events: bool) -> bool:
    case = Case("-", FLAGS[mode], source)
    try:
        predicted = case.predict()
    except RefusedError as error:
        print(f"{name} {mode}: MISS: {error}")
        return False
    percent = 100 * (predicted["peak_bytes"] - measured["peak_bytes"]) / measured["peak_bytes"]
    counts = ["parameters", *["trainable_parameters"] * (mode == "lora")]
    wrong = [f"{key} is {predicted[key]}" for key in counts if predicted[key] != measured[key]]
    wrong += sorted(set(re.findall(r'placeholder\(\s*"(.*?)"', source)))
    holds = abs(percent) <= WITHIN_PERCENT and not wrong
    print(f"{name} {mode}: {'holds' if holds else 'MISS'}: {percent:+.2f}%", *wrong, flush=True)
    if shows_events:
        print_difference(case, run(name, mode))
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the pipelines' names")
    parser.add_argument("--measure", action="store_true", help="run them again, for real")
    parser.add_argument("--keep", type=Path, help="a folder of traces, which are made if absent")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    diffusers.logging.set_verbosity_error()
    sys.path.insert(0, str(ROOT / "tools/python"))
    names = [each for each in PIPELINES if re.search(options.only, each)]
    records = json.loads(RECORDS.read_text())
    if options.measure:
        kept = ("parameters", "trainable_parameters", "peak_bytes")
        for name in names:
            figures = {mode: run(name, mode).figures for mode in FLAGS}
            records[name] = {mode: {key: figures[mode][key] for key in kept} for mode in FLAGS}
            RECORDS.write_text(json.dumps(records, indent=2) + "\n")
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        held = [
            judge(name, mode, trace(name, folder), records[name][mode], options.events)
            for name in names
            for mode in FLAGS
        ]
    print(f"{sum(held)} of {len(held)} hold")
    return 0 if held and all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
