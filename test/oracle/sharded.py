#!/usr/bin/env python3
"""Hold `ZeRO` and `FSDP` against DeepSpeed and PyTorch, as the first of many processes.

    sharded.py [--only REGEX] [--within PERCENT] [--record FILE] [--events]

The others are PyTorch's fake process group, whose collectives move nothing. The figure is the peak
of the third step, by when DeepSpeed has its trace, and with a reference model of the second too,
in which that model's engine gathers most. The `ZeRO` cases need DeepSpeed to be installed, and
those with `--lora` peft. Those with an objective call the model and its reference as TRL does, but
with a plainer loss, on so few tokens that this makes no difference.
The exit status is 1 if a case misses.
"""

import argparse
import contextlib
import copy
import functools
import gc
import json
import os
import re
import sys
import types
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from distributed import LLAMA, MLP
from measure import Measurement, Step, record_steps
from oracle import Case, misses, print_difference
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import wrap
from torch.distributed.tensor.experimental._context_parallel import _attention as ring
from torch.profiler import record_function
from torch.testing._internal.distributed.fake_pg import FakeStore

GPT2 = """
import zoo.gpt2
scenario s { model = GPT2(3, 96, 4, 3001, 64, 0.0); seq = 16; loss = CausalLMLoss() }
"""
# Attention is so much of this one that the peak is inside it.
LONG = LLAMA.replace("352, 2000); seq = 64", "16, 16); seq = 2048")
SOURCES = {"mlp": MLP, "llama": LLAMA, "gpt2": GPT2, "long": LONG}
# These are transformers' own models.
SIZES = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
SIZES |= {"intermediate_size": 352, "num_hidden_layers": 4, "vocab_size": 3000, "pad_token_id": 0}
for family, kind in {"qwen2": "Qwen2", "gemma2": "Gemma2", "phi3": "Phi3"}.items():
    names = {"model_type": family, "architectures": [f"{kind}ForCausalLM"]}
    SOURCES[family] = json.dumps(SIZES | names)
HALF = "--dtype bf16 --optimizer AdamW(fused=True)"
SHORT = f"{HALF} -D seq=32"
LORA = f"{SHORT} --lora LoRA(r=8,targets='all-linear')"
SMALL = "reduce_bucket_size=1e5"
TIGHT = f"{SMALL}, prefetch_bucket_size=5e4, param_persistence_threshold=1e3"
AUTO = "reduce_bucket_size='auto', prefetch_bucket_size='auto', param_persistence_threshold='auto'"
BRIEF = "max_reuse_distance=5e5, max_live_parameters=5e5"
FEW = f"{HALF} -D seq=4"
MIXED = "param_dtype=bf16, reduce_dtype=f32"
CASES = [
    ("ZeRO(1, stage=0)", "llama", HALF),
    ("ZeRO(4, stage=0)", "mlp", "--batch 8 --optimizer SGD() --accumulate 2"),
    ("ZeRO(1, stage=1, reduce_bucket_size=1e6)", "gpt2", HALF),
    (f"ZeRO(4, stage=1, {SMALL})", "llama", f"{HALF} --accumulate 3"),
    (f"ZeRO(4, stage=1, {SMALL}, overlap_comm=True)", "mlp", f"{HALF} --batch 64"),
    (f"ZeRO(8, stage=1, {SMALL}, contiguous_gradients=False)", "gpt2", HALF),
    ("ZeRO(4, stage=1, grad_accum_dtype=f32)", "llama", f"{HALF} --accumulate 2"),
    (f"ZeRO(1, {SMALL})", "llama", HALF),
    (f"ZeRO(2, {SMALL})", "mlp", "--batch 8 --optimizer AdamW()"),
    (f"ZeRO(16, {SMALL})", "gpt2", f"{HALF} --accumulate 2"),
    ("ZeRO(16, reduce_bucket_size=1e6, communication_dtype=f32)", "mlp", f"{HALF} --batch 8"),
    ("ZeRO(16, reduce_bucket_size=1e6, reduce_scatter=False)", "mlp", f"{HALF} --batch 8"),
    (f"ZeRO(16, {SMALL}, contiguous_gradients=False, overlap_comm=True)", "llama", HALF),
    ("ZeRO(8, reduce_bucket_size='auto')", "llama", f"{HALF} --checkpoint blocks"),
    (f"ZeRO(4, {SMALL})", "qwen2", LORA),
    (f"ZeRO(1, stage=3, {SMALL})", "llama", HALF),
    (f"ZeRO(2, stage=3, {TIGHT}, sub_group_size=3e5)", "mlp", "--batch 8 --optimizer AdamW()"),
    (f"ZeRO(16, stage=3, {TIGHT}, zero_init=False)", "gpt2", f"{HALF} --accumulate 2"),
    (f"ZeRO(16, stage=3, {TIGHT}, max_reuse_distance=0)", "llama", HALF),
    (f"ZeRO(16, stage=3, {TIGHT}, max_reuse_distance=0, zero_init=False)", "llama", HALF),
    (
        f"ZeRO(16, stage=3, {TIGHT}, {BRIEF}, zero_init=False)",
        "mlp",
        f"{HALF} --batch 64 --checkpoint blocks",
    ),
    (
        f"ZeRO(32, stage=3, {AUTO}, max_reuse_distance=3e5, max_live_parameters=3e5)",
        "llama",
        f"{HALF} --checkpoint blocks",
    ),
    (
        f"ZeRO(16, stage=3, {TIGHT}, max_reuse_distance=0, max_live_parameters=0, zero_init=False)",
        "gpt2",
        f"{HALF} --checkpoint blocks",
    ),
    (
        f"ZeRO(16, stage=3, {TIGHT}, max_reuse_distance=3e5, max_live_parameters=3e5)",
        "qwen2",
        f"{LORA} --checkpoint blocks",
    ),
    (f"ZeRO(8, stage=3, {AUTO})", "qwen2", LORA),
    ("ZeRO(16, stage=3, reduce_bucket_size=1e6, reduce_scatter=False)", "mlp", f"{HALF} --batch 8"),
    (
        f"ZeRO(16, stage=3, {TIGHT}, contiguous_gradients=False, grad_accum_dtype=f32, "
        "communication_dtype=f32)",
        "mlp",
        f"{HALF} --batch 8",
    ),
    (f"ZeRO(8, {SMALL})", "gemma2", f"{SHORT} --accumulate 2 --checkpoint blocks"),
    (f"ZeRO(8, stage=1, {SMALL})", "phi3", SHORT),
    (f"ZeRO(8, stage=3, {TIGHT}, {BRIEF}, zero_init=False)", "gemma2", f"{SHORT} --accumulate 2"),
    (
        f"ZeRO(8, stage=3, {TIGHT}, {BRIEF}, zero_init=False)",
        "phi3",
        f"{SHORT} --checkpoint blocks",
    ),
    (f"ZeRO(8, stage=3, {AUTO}, {BRIEF})", "qwen2", f"{SHORT} --checkpoint blocks"),
    (f"ZeRO(8, stage=3, {TIGHT}, max_reuse_distance=0, zero_init=False)", "qwen2", SHORT),
    (f"ZeRO(8, stage=3, {TIGHT}, {BRIEF}, hpz_partition_size=2)", "qwen2", SHORT),
    ("[FSDP(2), Context(4)]", "long", f"{HALF} --checkpoint blocks"),
    ("[FSDP(1), Context(8, style='allgather')]", "long", HALF),
    ("FSDP(8, version=1, forward_prefetch=True)", "gemma2", f"{SHORT} --checkpoint blocks"),
    ("FSDP(8, version=1)", "llama", "--optimizer SGD()"),
    ("FSDP(8, version=1)", "mlp", "--batch 8 --optimizer AdamW() --accumulate 2"),
    ("FSDP(1, version=1, param_dtype=bf16)", "mlp", "--batch 8 --optimizer SGD()"),
    ("FSDP(8, version=1, wrap=None)", "gpt2", HALF),
    ("FSDP(8, version=1, wrap=40000)", "llama", f"{HALF} --checkpoint blocks"),
    ("FSDP(8, version=1, backward_prefetch='post')", "mlp", f"{HALF} --batch 64"),
    (
        "FSDP(8, version=1, backward_prefetch=None, forward_prefetch=True)",
        "mlp",
        f"{HALF} --batch 8",
    ),
    (f"FSDP(8, version=1, {MIXED}, use_orig_params=True, upcast=True)", "gpt2", HALF),
    (f"FSDP(8, version=1, {MIXED}, sync_each_batch=False)", "llama", "--accumulate 3"),
    (
        "FSDP(8, version=1, reshard_after_forward=False, sync_each_batch=False)",
        "mlp",
        f"{HALF} --batch 64 --accumulate 3",
    ),
    ("FSDP(8, version=1, param_dtype=bf16, upcast=True)", "qwen2", LORA),
    ("FSDP(8, version=1, use_orig_params=True)", "mlp", f"{HALF} --batch 8 --freeze LayerNorm"),
    ("FSDP(1)", "mlp", "--batch 8 --optimizer SGD()"),
    ("FSDP(8, wrap=None)", "gpt2", HALF),
    ("FSDP(8, wrap=40000)", "llama", f"{HALF} --checkpoint blocks"),
    ("FSDP(8, wrap=['Linear'])", "mlp", f"{HALF} --batch 8"),
    ("FSDP(8, wrap_ends=True)", "llama", HALF),
    (f"FSDP(8, {MIXED}, upcast=True, sync_each_batch=False)", "llama", f"{HALF} --accumulate 3"),
    ("FSDP(8, sync_each_batch=False)", "gpt2", f"{HALF} --accumulate 3"),
    (f"FSDP(8, {MIXED}, upcast=True)", "qwen2", f"{LORA} --checkpoint blocks"),
    (f"ZeRO(8, stage=3, {TIGHT}, {BRIEF})", "qwen2", f"{SHORT} --checkpoint blocks --reentrant"),
    (f"ZeRO(8, {SMALL})", "phi3", f"{SHORT} --checkpoint blocks --reentrant"),
    ("FSDP(8, version=1)", "qwen2", f"{LORA} --checkpoint blocks --reentrant"),
    ("FSDP(8)", "gemma2", f"{SHORT} --checkpoint blocks --reentrant"),
    (f"ZeRO(8, stage=3, {TIGHT}, {BRIEF})", "qwen2", f"{SHORT} --eval-batch 16"),
    ("FSDP(8, version=1)", "phi3", f"{SHORT} --eval-batch 16"),
    ("FSDP(8)", "qwen2", f"{SHORT} --eval-batch 16"),
    (f"ZeRO(8, {SMALL})", "qwen2", f"{FEW} --objective dpo"),
    (f"ZeRO(8, stage=3, {SMALL})", "qwen2", f"{FEW} --objective dpo"),
    (f"ZeRO(32, stage=3, {TIGHT}, {BRIEF})", "phi3", f"{FEW} --objective dpo"),
    (f"ZeRO(8, stage=3, {TIGHT})", "qwen2", f"{FEW} --objective kto"),
    (f"ZeRO(8, stage=3, {TIGHT})", "qwen2", f"{LORA} -D seq=4 --objective dpo"),
    (
        f"ZeRO(16, stage=3, {TIGHT}, max_reuse_distance=0, max_live_parameters=2e5)",
        "phi3",
        f"{LORA} --checkpoint blocks",
    ),
    (f"ZeRO(16, stage=3, {AUTO}, {BRIEF})", "gemma2", f"{LORA} --checkpoint blocks"),
    (f"ZeRO(16, stage=3, {TIGHT}, {BRIEF})", "qwen2", f"{LORA} --checkpoint blocks --reentrant"),
    (f"ZeRO(16, stage=3, {AUTO}, {BRIEF})", "phi3", f"{LORA} --eval-batch 4"),
    (f"ZeRO(16, stage=3, {TIGHT}, {BRIEF})", "qwen2", f"{LORA} -D seq=4 --accumulate 2"),
    (f"ZeRO(16, stage=3, {AUTO})", "phi3", f"{LORA} -D seq=4 --objective kto --checkpoint blocks"),
    (
        f"ZeRO(16, stage=3, {SMALL})",
        "qwen2",
        f"{LORA} -D seq=4 --objective dpo --checkpoint blocks",
    ),
    (f"ZeRO(16, stage=3, {AUTO})", "gemma2", f"{LORA} -D seq=4 --objective kto"),
    (
        f"ZeRO(16, stage=3, {AUTO}, {BRIEF})",
        "phi3",
        f"{LORA} -D seq=4 --objective dpo --checkpoint blocks --reentrant",
    ),
    (
        f"ZeRO(16, stage=3, {AUTO}, {BRIEF})",
        "qwen2",
        f"{LORA} -D seq=4 --objective dpo --checkpoint blocks --accumulate 2",
    ),
    (f"ZeRO(32, stage=3, {AUTO})", "phi3", f"{FEW} --objective kto --checkpoint blocks"),
    (
        f"ZeRO(32, stage=3, {TIGHT}, max_reuse_distance=0)",
        "phi3",
        f"{LORA} -D seq=4 --checkpoint blocks --reentrant",
    ),
    ("FSDP(8, version=1)", "qwen2", f"{FEW} --objective dpo"),
    ("FSDP(8, version=1)", "qwen2", f"{FEW} --objective kto"),
    ("FSDP(8)", "qwen2", f"{FEW} --objective dpo"),
    ("FSDP(8)", "phi3", f"{FEW} --objective kto --checkpoint blocks"),
    ("FSDP(8)", "qwen2", f"{LORA} -D seq=4 --objective dpo"),
]
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def arguments_of(layout: str) -> dict[str, Any]:
    def gather(gpus: int, **options: Any) -> dict[str, Any]:
        return {"gpus": gpus, **options}

    given = eval(layout, {"ZeRO": gather, "FSDP": gather, "Context": gather, **DTYPES})
    sharding, context = given if isinstance(given, list) else (given, None)
    if context:
        sharding |= {"gpus": sharding["gpus"] * context["gpus"], "context": context}
    return dict(sharding)


def from_transformers(config: str, settings: dict[str, Any]) -> Any:
    """What `export` would give, for one of transformers' models and peft's adapters."""
    import transformers

    def make_model(**options: Any) -> Any:
        described = transformers.AutoConfig.for_model(**json.loads(config), use_cache=False)
        model = transformers.AutoModelForCausalLM.from_config(described, dtype=torch.bfloat16)
        if settings["checkpoint"]:
            model.gradient_checkpointing_enable({"use_reentrant": settings["reentrant"], **options})
        if settings["lora"]:
            import peft

            model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
        wanted = "logits" if settings["objective"] else "loss"
        model.register_forward_hook(lambda module, inputs, output: output[wanted])
        return model.train()

    rows = settings["batch"] * (2 if settings["objective"] == "dpo" else 1)
    tokens = functools.partial(torch.ones, rows, settings["seq"], dtype=torch.int64)
    names = ["input_ids"] if settings["objective"] else ["input_ids", "labels"]
    return types.SimpleNamespace(
        make_model=make_model,
        example_inputs=lambda device: dict.fromkeys(names, tokens()),
        example_targets=lambda device: [],
        make_optimizers=lambda model: [torch.optim.AdamW(model.parameters(), fused=True)],
        compute_loss=lambda loss, inputs, targets: loss,
    )


def attend_in_ring(gpus: int, style: str = "ring") -> None:
    """PyTorch's ring attention around the CPU's kernel, for which it is not registered."""
    group, aten = dist.new_group(list(range(gpus))), torch.ops.aten
    ring.set_rotate_method("alltoall" if style == "ring" else style)

    def gradients(logsumexp: torch.Tensor, **others: Any) -> Any:
        kernel = aten._scaled_dot_product_flash_attention_for_cpu_backward
        return kernel(logsumexp=logsumexp, dropout_p=0.0, **others)

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: torch.Tensor) -> Any:
            kernel = aten._scaled_dot_product_flash_attention_for_cpu
            results = ring._templated_ring_attention(group, 2, kernel, *inputs, is_causal=True)
            ctx.save_for_backward(*inputs, *results)
            return results[0]

        @staticmethod
        def backward(ctx: Any, gradient: torch.Tensor) -> Any:
            return ring._templated_ring_attention_backward(
                group, 2, gradients, gradient, "grad_out", *ctx.saved_tensors, is_causal=True
            )

    torch.nn.functional.scaled_dot_product_attention = lambda *given, **_: Attention.apply(
        *given[:3]
    )


def deepspeed_config(options: dict[str, Any], step: Step) -> dict[str, Any]:
    names = {torch.bfloat16: "bf16", torch.float32: "fp32"}
    config: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": step.settings["accumulate"],
        "bf16": {"enabled": step.settings["dtype"] == "bf16"},
        "zero_allow_untested_optimizer": True,
        "data_types": {"grad_accum_dtype": names.get(options.pop("grad_accum_dtype", None))},
    }
    if "communication_dtype" in options:
        config["communication_data_type"] = names[options.pop("communication_dtype")]
    width = next(step.model.parameters()).shape[-1]
    automatic = {"reduce": width * width, "prefetch": 0.9 * width * width, "param": 10 * width}
    zero = config["zero_optimization"] = {"stage": 2}
    for name, given in options.items():
        word = name.split("_")[0]
        value = automatic[word] if given == "auto" else given
        key = f"stage3_{name}" if word in ("prefetch", "param", "max") else name
        key = f"zero_{name}" if word == "hpz" else key
        zero[key] = int(value) if isinstance(value, float) else value
    return config


def is_block(module: torch.nn.Module) -> bool:
    return type(module).__name__.endswith(("Block", "DecoderLayer"))


def is_adapter(module: torch.nn.Module) -> bool:
    weight = getattr(module, "weight", None)
    return not list(module.children()) and weight is not None and weight.requires_grad


def shard_version_1(step: Step, options: dict[str, Any]) -> torch.nn.Module:
    wrapped = options.get("wrap", "blocks")
    policy: Any = None
    if wrapped == "blocks":
        adapts = bool(step.settings["lora"])
        policy = wrap.CustomPolicy(lambda each: is_block(each) or (adapts and is_adapter(each)))
    elif wrapped:
        policy = functools.partial(wrap.size_based_auto_wrap_policy, min_num_params=wrapped)
    prefetch = options.get("backward_prefetch", "pre")
    strategy = "FULL_SHARD" if options.get("reshard_after_forward", True) else "SHARD_GRAD_OP"
    model = fsdp.FullyShardedDataParallel(
        step.model,
        auto_wrap_policy=policy,
        device_id=step.device,
        sharding_strategy=fsdp.ShardingStrategy[strategy],
        mixed_precision=fsdp.MixedPrecision(
            options.get("param_dtype"), options.get("reduce_dtype")
        ),
        backward_prefetch=prefetch and fsdp.BackwardPrefetch[f"BACKWARD_{prefetch.upper()}"],
        forward_prefetch=options.get("forward_prefetch", False),
        use_orig_params=options.get("use_orig_params", False),
    )
    for unit in model.fsdp_modules(model) if options.get("upcast") else []:
        if unit._has_params and unit._flat_param.requires_grad:
            unit._flat_param.data = unit._flat_param.data.float()
            unit._handle._orig_param_dtype = torch.float32
    return model


def shard_version_2(step: Step, options: dict[str, Any]) -> torch.nn.Module:
    model, wrapped = step.model, options.get("wrap", "blocks")
    for parameter in model.parameters() if options.get("upcast") else []:
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    shard = functools.partial(
        fsdp.fully_shard,
        mesh=init_device_mesh("cpu", (options["gpus"],)),
        mp_policy=fsdp.MixedPrecisionPolicy(
            options.get("param_dtype"), options.get("reduce_dtype")
        ),
    )

    def is_unit(module: torch.nn.Module) -> bool:
        if isinstance(wrapped, int):
            is_list = isinstance(module, (torch.nn.ModuleList, torch.nn.ModuleDict))
            return not is_list and sum(each.numel() for each in module.parameters()) > wrapped
        return is_block(module) if wrapped == "blocks" else type(module).__name__ in (wrapped or [])

    for module in filter(is_unit, list(model.modules())[:0:-1]):
        shard(module)
    if options.get("wrap_ends"):
        shard(model.model.embed_tokens)
        shard([model.model.norm, model.lm_head], reshard_after_forward=False)
    shard(model)
    return model


class ShardedRun:
    """For `record_steps`. The first run sets up, and the two take three steps between them."""

    device = torch.device("cpu")

    def __init__(self, exported: Any, settings: dict[str, Any], layout: str) -> None:
        self.exported, self.settings, self.options = exported, settings, arguments_of(layout)
        self.is_deepspeed = layout.startswith("ZeRO")
        self.step: Any = None
        self.reference: Any = None

    def set_up(self) -> None:
        step = self.step = Step(self.exported, self.settings, "cpu")
        step.weights = []
        if not self.is_deepspeed:
            step.optimizers = []
            shard = shard_version_1 if self.options.get("version") == 1 else shard_version_2
            step.model = shard(step, self.options)
            step.optimizers = self.exported.make_optimizers(step.model)
            return
        import deepspeed

        options = {key: value for key, value in self.options.items() if key != "gpus"}
        # `initialize` leaves the same behind as `zero.Init` would have.
        options.pop("zero_init", None)
        step.model, *_ = deepspeed.initialize(
            model=step.model, optimizer=step.optimizers[0], config=deepspeed_config(options, step)
        )

    def make_reference(self) -> Any:
        """As TRL's `prepare_deepspeed` and `prepare_fsdp` leave it."""
        step = copy.copy(self.step)
        step.model = self.exported.make_model()
        if self.is_deepspeed:
            import deepspeed

            options = {key: value for key, value in self.options.items() if key != "gpus"}
            options["stage"] = 3 if options.get("stage") == 3 else 0
            config = deepspeed_config(options, step)
            engine, *_ = deepspeed.initialize(model=step.model, config=config)
            engine.eval()
            return engine
        if self.options.get("version") == 1:
            return shard_version_1(step, self.options).eval()
        mesh = init_device_mesh("cpu", (self.options["gpus"],))
        return fsdp.fully_shard(step.model, mesh=mesh, reshard_after_forward=True).eval()

    def loss(self) -> Any:
        step, objective = self.step, self.settings["objective"]
        if not objective:
            return self.exported.compute_loss(step.call(), step.inputs, step.targets)

        def score(model: Any) -> Any:
            return model(**step.inputs)[:, :-1].log_softmax(-1)[..., 0].sum()

        with torch.no_grad():
            baseline = score(step.model) if objective == "kto" else 0
        loss = score(step.model)
        adapters_off = contextlib.nullcontext if self.reference else step.model.disable_adapter
        with torch.no_grad(), adapters_off():
            for _ in range(2 if objective == "kto" else 1):
                baseline += score(self.reference or step.model)
        return loss - baseline

    def evaluate(self, rows: int) -> None:
        tokens = torch.ones(rows, self.settings["seq"], dtype=torch.int64)
        self.step.model.eval()
        with torch.no_grad():
            self.step.model(input_ids=tokens, labels=tokens)
        self.step.model.train()

    def syncing(self, is_last: bool) -> Any:
        syncs = is_last or self.options.get("sync_each_batch", True)
        if isinstance(self.step.model, fsdp.FSDPModule):
            self.step.model.set_requires_gradient_sync(syncs)
        elif not syncs:
            return self.step.model.no_sync()
        return contextlib.nullcontext()

    def train(self) -> None:
        step = self.step
        for left in reversed(range(self.settings["accumulate"])):
            with self.syncing(left == 0):
                with record_function("forward"):
                    loss = self.loss()
                with record_function("backward"):
                    step.model.backward(loss) if self.is_deepspeed else loss.backward()
                    del loss
            with record_function("optimizer"):
                if self.is_deepspeed:
                    step.model.step()
                elif left == 0:
                    step.optimizers[0].step()
                    step.optimizers[0].zero_grad()
        if self.settings["eval_batch"]:
            self.evaluate(self.settings["eval_batch"])

    def measured_steps(self) -> int:
        return 2 if self.is_deepspeed and self.reference else 1

    def run(self) -> None:
        if not self.step:
            self.set_up()
            if self.settings["objective"] and not self.settings["lora"]:
                self.reference = self.make_reference()
            for _ in range(3 - self.measured_steps()):
                self.train()
            gc.collect()
        else:
            with record_function("step"):
                for _ in range(self.measured_steps()):
                    self.train()


def measure_sharded(alone: Case, layout: str) -> Measurement:
    options, settings = arguments_of(layout), alone.predict()["settings"]
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=options["gpus"])
    if context := options.get("context"):
        attend_in_ring(**context)
        alone.flags += ["-D", f"seq={settings['seq'] // context['gpus']}"]
    if alone.source and alone.source.startswith("{"):
        exported = from_transformers(alone.source, settings)
    else:
        exported = types.ModuleType("exported")
        exec(compile(alone.willfit("export"), "<exported>", "exec"), exported.__dict__)
    run: Any = ShardedRun(exported, settings, layout)
    before, events = record_steps(run)
    live = sum(event.size for event in before)
    events = [event for event in events if not event.is_scratch]
    for event in events:
        event.live = live = live + event.size
    return Measurement({"peak_bytes": max(event.live for event in events)}, events)


def measure_apart(alone: Case, layout: str) -> Measurement:
    """In a child, since DeepSpeed keeps its process groups and patches PyTorch for good."""
    with torch.multiprocessing.get_context("fork").Pool(1) as pool:
        measured: Measurement = pool.apply(measure_sharded, (alone, layout))
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a regex over the cases' names")
    parser.add_argument("--within", type=float, default=2, help="the error allowed, in percent")
    parser.add_argument("--record", type=Path, help="write the measured figures, for hold.py")
    parser.add_argument("--events", action="store_true", help="compare every event too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.environ |= {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0"}
    records, held = [], 0
    for layout, model, settings in CASES:
        name = f"{layout} {model} {settings}"
        if not re.search(options.only, name):
            continue
        flags = ["--runtime", "cpu", "--mode", "train", *settings.split()]
        measured = measure_apart(Case("-", flags, SOURCES[model]), layout)
        case = Case("-", [*flags, "--parallel", layout], SOURCES[model])
        predicted = case.predict()
        error = 100 * (predicted["peak_bytes"] / measured.figures["peak_bytes"] - 1)
        print(f"{name}: {error:+.2f}%", flush=True)
        if options.events:
            print_difference(case, measured)
        held += not misses(predicted | {"outputs": []}, measured, options.within)
        record = {"id": name, "source": case.source, "flags": case.flags, "within": options.within}
        records.append(record | {"measured": measured.figures})
    if options.record:
        options.record.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    print(f"{held} of {len(records)} hold")
    return 0 if records and held == len(records) else 1


if __name__ == "__main__":
    sys.exit(main())
