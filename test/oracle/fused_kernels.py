#!/usr/bin/env python3
"""Measure fused kernels and losses on a CPU: the peak of two steps of a plain loop.

    fused_kernels.py SOURCES [--only REGEX] [--record] [--trace]

SOURCES holds checkouts named liger, cce, trl, torchtune and axolotl, and peft must be installed.
Triton's kernels allocate nothing, so their launches are skipped and the Python around them is run
as it is. With --record the figures go to test/Adapt/Inputs/kernels.json, which a test holds
willfit to.
"""

import __future__

import argparse
import ast
import contextlib
import dataclasses
import gc
import json
import re
import sys
import types
import warnings
from collections import defaultdict
from pathlib import Path
from unittest import mock

import measure
import peft
import torch
import transformers
from transformers.modeling_outputs import CausalLMOutputWithPast

RECORDS = Path(__file__).parents[1] / "Adapt/Inputs/kernels.json"
# Liger's rotation also replaces Phi-3's joining of the features that turn with those that do not.
WITHIN = defaultdict(lambda: 1, phi3=3)
BATCH, SEQ = 2, 96
WIDE = {
    "hidden_size": 64,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 4000,
    "pad_token_id": 0,
}
# A small vocabulary puts the peak inside the layers.
DEEP = WIDE | {"num_hidden_layers": 3, "intermediate_size": 512, "vocab_size": 100}
MODELS = {
    "llama": ("Llama", WIDE),
    "deep": ("Llama", DEEP),
    "qwen3": ("Qwen3", DEEP | {"head_dim": 16}),
    "gemma2": ("Gemma2", WIDE | {"head_dim": 16}),
    "phi3": ("Phi3", DEEP),
    "phi": ("Phi", WIDE),
}
TRL = "ChunkedLoss(tokens=64)"
ON_LOGITS = "Liger(cross_entropy=True,fused_linear_cross_entropy=False)"
CASES = [
    ("llama", TRL, ""),
    ("llama", TRL, "bf16"),
    ("llama", TRL, "autocast checkpoint"),
    ("llama", TRL, "bf16 autocast lora"),
    ("gemma2", TRL, "bf16 autocast"),
    ("gemma2", TRL, "bf16 lora"),
    ("phi", TRL, "bf16 autocast"),
    ("llama", "ChunkedLoss(4)", "bf16"),
    ("llama", "ChunkedLoss(4)", "bf16 lora checkpoint"),
    ("llama", "ChunkedLoss(4,logits=True)", "bf16"),
    ("llama", "cut_cross_entropy", "bf16"),
    ("gemma2", "cut_cross_entropy", "bf16 lora checkpoint"),
    ("deep", "LoRAKernels()", "bf16 lora"),
    ("qwen3", "LoRAKernels()", "bf16 lora checkpoint"),
    ("deep", "LoRAKernels()", "lora dropout"),
    ("llama", "liger", "bf16"),
    ("llama", "liger", "autocast"),
    ("deep", "liger", "bf16 lora"),
    ("deep", "liger", "checkpoint"),
    ("qwen3", "liger", "bf16"),
    ("gemma2", "liger", "bf16 checkpoint"),
    ("phi3", "liger", "bf16"),
    # Liger's patch for this one lasts for the whole process.
    ("llama", ON_LOGITS, "bf16"),
]


class SkippedKernel:
    def __getitem__(self, grid):
        return lambda *_, **__: None


def skip_triton():
    def jit(function=None, **_):
        return SkippedKernel() if function else jit

    triton = mock.MagicMock(__version__="3.5.0", jit=jit)
    triton.cdiv = lambda whole, part: -(-whole // part)
    triton.next_power_of_2 = lambda count: 1 << (count - 1).bit_length()
    triton.autotune = triton.heuristics = lambda *_, **__: lambda kernel: kernel
    parts = "language language.extra language.extra.libdevice language.math runtime testing"
    parts += " runtime.autotuner runtime.driver tools tools.tensor_descriptor"
    sys.modules |= {"triton": triton} | {f"triton.{part}": triton for part in parts.split()}
    torch.compile = lambda function=None, **_: function or (lambda each: each)


def definitions(path, **names):
    """A file's functions and classes, without the package that it would import."""
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names |= {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "__name__": __name__}
    names["DTensor"] = torch.distributed.tensor.DTensor
    exec(compile(tree, path, "exec", __future__.annotations.compiler_flag), names)
    return types.SimpleNamespace(**names)


def use_trl(sources, model):
    trl = definitions(
        sources / "trl/trl/trainer/sft_trainer.py",
        **dict.fromkeys(("DataCollatorMixin", "_BaseTrainer"), object),
        CausalLMOutputWithPast=CausalLMOutputWithPast,
        dataclass=dataclasses.dataclass,
        maybe_gather_lm_head_ctx=lambda *_: contextlib.nullcontext(),
    )
    head, cap = model.lm_head, getattr(model.config, "final_logit_softcapping", None)
    return lambda hidden, labels: trl._chunked_cross_entropy_loss(
        hidden, head.weight, 64, labels, final_logit_softcapping=cap, lm_head_bias=head.bias
    )[0]


def use_torchtune(sources, model, makes_logits):
    folder = sources / "torchtune/torchtune/modules/loss"
    names = {"SFTLoss": type("SFTLoss", (), {}), "deprecated": lambda *_, **__: lambda each: each}
    if makes_logits:
        loss = definitions(folder / "ce_chunked_output_loss.py", **names).CEWithChunkedOutputLoss(4)
        return lambda hidden, labels: loss(
            [model.lm_head(part) for part in hidden.tensor_split(4, dim=1)], labels
        )
    loss = definitions(folder / "cross_entropy_loss.py", **names).LinearCrossEntropyLoss(4)
    loss.linear_projection = model.lm_head
    return loss


def use_cut_cross_entropy(sources, model):
    sys.path.append(str(sources / "cce"))
    with mock.patch("importlib.metadata.version", return_value="3.5.0"):
        from cut_cross_entropy.cce import cce_linear_cross_entropy
    mock.patch("cut_cross_entropy.cce_backward.is_triton_greater_or_equal_3_2_0").start()

    def loss(hidden, labels):
        with mock.patch("torch.cuda.is_bf16_supported", return_value=True):
            return cce_linear_cross_entropy(hidden, model.lm_head.weight, labels, shift=1)[0]

    return loss


def use_axolotl(sources, model):
    lora = definitions(
        sources / "axolotl/src/axolotl/kernels/lora.py",
        torch_amp_custom_fwd=torch.amp.custom_fwd(device_type="cpu"),
        torch_amp_custom_bwd=torch.amp.custom_bwd(device_type="cpu"),
        dequantize=lambda weight, _: weight,
        swiglu_forward=lambda gate, _: torch.empty_like(gate),
        swiglu_backward=lambda *written_over: written_over,
    )

    def patch(attention):
        waiting = []

        def first(hidden):
            waiting.extend(lora.apply_lora_qkv(attention, hidden))
            return waiting.pop(0)

        attention.q_proj.forward = first
        attention.k_proj.forward = attention.v_proj.forward = lambda _: waiting.pop(0)
        attention.o_proj.forward = types.MethodType(lora.apply_lora_o, attention)

    for layer in model.model.layers:
        layer.mlp.forward = types.MethodType(lora.apply_lora_mlp_swiglu, layer.mlp)
        patch(layer.self_attn)


def use_liger(sources, model, is_fused):
    sys.path.append(str(sources / "liger/src"))
    from liger_kernel.transformers.monkey_patch import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(
        model, cross_entropy=not is_fused, fused_linear_cross_entropy=is_fused
    )


def train(sources, config, kernels, options):
    dtype = torch.bfloat16 if "bf16" in options else torch.float32
    settings = transformers.AutoConfig.for_model(**config, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(settings, dtype=dtype)
    if "checkpoint" in options:
        model.gradient_checkpointing_enable({"use_reentrant": False})
        model.disable_input_require_grads()
    if kernels in ("liger", ON_LOGITS):
        use_liger(sources, model, kernels == "liger")
    if "lora" in options:
        dropout = 0.1 * ("dropout" in options)
        peft.get_peft_model(
            model, peft.LoraConfig(target_modules="all-linear", lora_dropout=dropout)
        )
    head_loss = None
    if kernels == TRL:
        head_loss = use_trl(sources, model)
    elif kernels.startswith("ChunkedLoss"):
        head_loss = use_torchtune(sources, model, "logits" in kernels)
    elif kernels == "cut_cross_entropy":
        head_loss = use_cut_cross_entropy(sources, model)
    elif kernels == "LoRAKernels()":
        use_axolotl(sources, model)
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad])
    tokens = torch.ones(BATCH, SEQ, dtype=torch.int64)
    for _ in range(2):
        with torch.autocast("cpu", enabled="autocast" in options):
            if head_loss:
                loss = head_loss(model.model(tokens).last_hidden_state, tokens)
            else:
                loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        del loss


def flags_of(kernels, options):
    lora = f"LoRA(r=8,targets='all-linear',dropout={0.1 * ('dropout' in options)})"
    flags = f"--runtime cpu --batch {BATCH} -D seq={SEQ} --optimizer SGD()"
    flags += f" --kernels {kernels} --dtype {'bf16' if 'bf16' in options else 'f32'}"
    flags += " --autocast bf16" * ("autocast" in options) + f" --lora {lora}" * ("lora" in options)
    return (flags + " --checkpoint blocks" * ("checkpoint" in options)).split()


def peak_of(sources, config, kernels, options, traces):
    gc.collect()
    steps = measure.record([lambda: train(sources, config, kernels, options)], torch.device("cpu"))
    live = peak = 0
    for event in (event for step in steps for event in step if not event.is_scratch):
        live += event.size
        peak = max(peak, live)
        if traces:
            print(f"{event.size:+10} {live:10} {event.where}")
    return peak


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--trace", action="store_true", help="print every event")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    skip_triton()
    old = json.loads(RECORDS.read_text()) if RECORDS.exists() else []
    records = {each["id"]: each for each in old}
    for model, kernels, options in CASES:
        name = f"{model} {kernels} {options}".strip()
        if not re.search(given.only, name):
            continue
        prefix, sizes = MODELS[model]
        config = {"model_type": prefix.lower(), "architectures": [f"{prefix}ForCausalLM"]} | sizes
        peak = peak_of(given.sources, config, kernels, options, given.trace)
        print(f"{name}: {peak}", flush=True)
        record = {"id": name, "source": json.dumps(config), "flags": flags_of(kernels, options)}
        records[name] = record | {"within": WITHIN[model], "measured": {"peak_bytes": peak}}
        if given.record:
            RECORDS.write_text("[\n" + ",\n".join(map(json.dumps, records.values())) + "\n]\n")


if __name__ == "__main__":
    main()
