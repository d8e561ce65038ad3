"""The settings as keywords. `tools/dev docs` makes this from lib/Scenario/SettingTable.cpp."""

from typing import Literal, TypedDict

from . import _values as values


class ScenarioSettings(TypedDict, total=False):
    model: str | None
    recipe: values.Paths
    gpus: int | None
    mode: Literal["infer", "train", "generate", "serve"] | None
    batch: int | None
    runtime: Literal["cuda", "cpu", "graph", "tensorflow"] | None
    dtype: values.DType
    autocast: values.DType
    memory_format: values.MemoryFormat
    budget: values.Bytes
    device: str | None
    torch_version: str | None
    allocator: str | None
    cudnn_benchmark: bool | None
    lora: values.Code
    quantize: values.Code
    parallel: values.Code
    compile: bool | str | None
    attention: Literal["sdpa", "eager", "flash"] | None
    padding: bool | None
    packing: bool | None
    use_cache: bool | None
    context_length: int | None
    new_tokens: int | None
    cache_dtype: values.DType
    engine: values.Code
    optimizer: values.Constructor
    loss: values.Constructor
    kernels: values.Code
    accumulate: int | None
    zero_grad: Literal["after_step", "before_backward", "never"] | None
    keep_output: Literal["no", "step", "loop"] | None
    freeze: values.Selectors
    optimized: values.Selectors
    upcast: values.Selectors
    checkpoint: values.Selectors
    offload: values.Code
    ema: bool | float | None
    clip_grad_norm: bool | float | None
    grad_scaler: bool | None
    reentrant: bool | None
    optimizer_in_backward: bool | None
    trainer: Literal["transformers", "trl", "axolotl", "llamafactory", "torchtune"] | None
    objective: values.Code
    eval_batch: int | None
