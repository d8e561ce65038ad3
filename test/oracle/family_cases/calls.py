"""Every family, called with padding, packed rows, eager attention or a cache."""

from collections.abc import Iterator

import huggingface_cases
import transformers
from families import GENERATES, Trial, config_of, generation, step
from generation import RUNS
from huggingface_cases import CHECKPOINT, INFER, TRAIN, Config, Families
from images import Batch

from family_cases import decoders, encoders, hybrids, sparse_attention, vision

FAMILIES: Families = {}
ALL: Families = huggingface_cases.FAMILIES.copy()
for group in (decoders, encoders, hybrids, sparse_attention):
    ALL |= group.FAMILIES
for kind, (prefix, configs) in vision.TEXT_ONLY.items():
    ALL[kind] = (prefix, [huggingface_cases.LM], configs[0], [])

WITHIN = 2
PADDED, PACKED, CACHED = {"padding": "on"}, {"packing": "on"}, {"use_cache": "on"}
EAGER, HALF = {"attention": "eager"}, {"dtype": "bf16"}
# A family for each kind of layer. The others differ from one of these outside their attention.
IN_DEPTH = {"llama", "gemma2", "gpt2", "falcon", "t5", "deepseek_v3", "qwen3_next", "nemotron_h"}
IN_DEPTH |= {"bert", "gpt_oss", "llama4_text", "mamba2", "lfm2", "opt", "bloom", "gpt_neox"}


def trials_of(kind: str, config: Config, varied: Config) -> Iterator[Trial]:
    model_class = getattr(transformers, config["architectures"][0])
    repeats = CHECKPOINT if model_class.supports_gradient_checkpointing else TRAIN
    other = f"{kind} variation 1"
    yield step(kind, config, INFER | EAGER | HALF, WITHIN)
    yield step(other, varied, TRAIN | EAGER | {"autocast": "bf16"}, WITHIN)
    if kind == "vit":
        return
    yield step(kind, config, TRAIN | PADDED, WITHIN)
    yield step(other, varied, INFER | PADDED | CACHED, WITHIN)
    yield step(other, varied, repeats | PACKED, WITHIN)
    if kind not in IN_DEPTH:
        return
    yield step(kind, config, TRAIN | CACHED | {"keep_output": "step"}, WITHIN)
    yield step(kind, config, repeats | EAGER | PADDED | HALF, WITHIN)
    yield step(kind, config, INFER | PACKED, WITHIN)
    if config["architectures"][0].endswith((*GENERATES, "LMHeadModel")):
        yield generation(other, varied, "f32", RUNS[1], PADDED)
        yield generation(kind, config, "bf16", RUNS[2], EAGER)


def towered_trials(kind: str) -> Iterator[Trial]:
    _, size, configs = vision.TOWERED[kind]
    first, second = (vision.bare_config(kind) | config for config in configs)
    yield step(f"{kind} 2", second, CHECKPOINT | PACKED, WITHIN)
    yield vision.with_images(f"{kind} 1", first, TRAIN | EAGER | HALF, Batch(2, 64, 2, *size))
    yield vision.with_images(f"{kind} 2", second, TRAIN | PADDED, Batch(3, 40, 1, *size))


def more_cases() -> Iterator[Trial]:
    for kind, (_, _, _, variations) in ALL.items():
        config = config_of(ALL, kind)
        yield from trials_of(kind, config, config | (variations or [{}])[0])
    # transformers makes a mask for each kind of layer, whether or not one is of that kind.
    for kind in ("gemma2", "gemma3_text", "cohere2", "olmo3", "gpt_oss", "qwen2", "qwen2_moe"):
        config = config_of(ALL, kind) | huggingface_cases.SWITCHED
        for each in ("full_attention", "sliding_attention"):
            alike = config | {"layer_types": [each] * config["num_hidden_layers"]}
            call = PADDED if each == "sliding_attention" else {}
            yield step(f"{kind} all {each}", alike, INFER | call)
    for kind in vision.TOWERED:
        yield from towered_trials(kind)
