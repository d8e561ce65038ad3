// Every setting, in the order of the JSON and the manual. Run `tools/dev docs` after a change.
#include "Scenario/Formats.h"
#include "Scenario/Records/Records.h"
#include "Scenario/SettingTypes.h"

namespace willfit {

static std::optional<std::string> withRuntimeUnless(bool acts, const Settings &settings) {
  if (acts)
    return std::nullopt;
  return fmt::format("with `runtime = {}`", settings.runtime->name());
}

static std::optional<std::string> underAnEngine(const Settings &settings) {
  if (settings.mode != Mode::Serve)
    return std::nullopt;
  return "with `mode = serve`, where the engine decides";
}

static std::optional<std::string> offTorchCuda(const Settings &settings) {
  if (settings.mode == Mode::Serve)
    return underAnEngine(settings);
  return withRuntimeUnless(settings.runtime == &runtimeCuda(), settings);
}

static std::optional<std::string> whereAllocatorIsIdle(const Settings &settings) {
  if (StringRef text = StringRef(settings.allocatorText).trim();
      text.starts_with("garbage_collection_threshold") && !text.contains(','))
    return "with only `garbage_collection_threshold`, which needs a memory fraction";
  return offTorchCuda(settings);
}

static std::optional<std::string> onTheHost(const Settings &settings) {
  return withRuntimeUnless(settings.runtime->hasDeviceMemory(), settings);
}

static std::optional<std::string> whileCheckpointing(const Settings &settings) {
  if (!settings.isCheckpointing())
    return std::nullopt;
  return "with `checkpoint`, under which transformers keeps no cache";
}

static SettingType attentionType() {
  SettingType type = oneOf(AttentionNames);
  type.read = [](Settings &settings, const SettingValue &given) {
    settings.attention = given.isOff()
                             ? std::nullopt
                             : std::optional(static_cast<Attention>(given.choice(AttentionNames)));
  };
  type.json = [](const Settings &settings) {
    return settings.attention ? llvm::json::Value(nameOf(*settings.attention)) : nullptr;
  };
  return type;
}

static SettingType memoryFormatType() {
  static constexpr auto Names = std::to_array<StringRef>({"contiguous", "channels_last"});
  SettingType type = oneOf(Names);
  type.read = [](Settings &settings, const SettingValue &given) {
    bool isPlain = given.isOff() ||
                   (given.value.is<StringRef>() && given.value.string("") == "contiguous_format");
    settings.isChannelsLast = !isPlain && given.choice(Names) == 1;
  };
  type.json = [](const Settings &settings) { return Names[settings.isChannelsLast ? 1 : 0]; };
  type.python = "values.MemoryFormat";
  return type;
}

static std::optional<std::string> withoutCheckpoints(const Settings &settings) {
  if (settings.checkpoint.empty())
    return "without `checkpoint`";
  return std::nullopt;
}

static std::optional<std::string> withoutRecipe(const Settings &settings) {
  if (!settings.recipes.empty())
    return std::nullopt;
  return "without a `recipe`; `parallel` sets a layout";
}

static constexpr StringRef NeedsDefaultLoop = "analyse the model alone, with `model`";

ArrayRef<SettingKind> settingKinds() {
  using enum DType;
  using enum Mode;
  static const std::vector<SettingKind> Kinds{
      {.name = "model",
       .type = modelType(),
       .help = "The model, with its hyperparameters",
       .values = "a model with its hyperparameters",
       .byDefault = "the file's root"},
      {.name = "recipe",
       .type = recipeType(),
       .insteadInStep = NeedsDefaultLoop,
       .help = "A framework's training recipe, or accelerate's or DeepSpeed's config",
       .values = "a [file](recipes.md) in quotes, or a list of them",
       .byDefault = "none"},
      {.name = "gpus",
       .type = gpusType(),
       .whereIdle = withoutRecipe,
       .help = "The processes that a recipe is launched on. With no recipe, `fit` lists the "
               "layouts for this many GPUs, or for the `fewest`",
       .values = "the processes that a [recipe](recipes.md) is launched on. With no recipe, "
                 "`fit --gpus` [plans a layout](parallel.md)",
       .byDefault = "the recipe's, else 1"},
      {.name = "mode",
       .type = choiceIn(&Settings::mode, ModeNames),
       .help = "One inference call, a training step, decoding, or a serving engine",
       .values = "`infer`, `train`, [`generate`](large-models.md#generation), "
                 "[`serve`](serving.md)",
       .byDefault = "the one that a setting implies, else `infer`"},
      {.name = "batch",
       .type = integerIn(&Settings::batch),
       .help = "The size of one micro-batch",
       .values = "a positive integer: the size of one micro-batch",
       .byDefault = "1"},
      {.name = "runtime",
       .type = runtimeType(),
       .whereIdle =
           [](const Settings &settings) {
             bool isWhereItRuns =
                 settings.runtime == &runtimeCuda() || settings.runtime == &runtimeCpu();
             return isWhereItRuns ? std::nullopt : underAnEngine(settings);
           },
       .help = "Whose kernels and lifetimes to follow",
       .values = "`cuda`, `cpu`, `graph`, `tensorflow` ([memory.md](memory.md#runtimes))",
       .byDefault = "`cuda`; an import may name another"},
      {.name = "dtype",
       .type = dtypeIn(&Settings::dtype, {F64, F32, F16, BF16, F8E4M3, F8E5M2}),
       .help = "Cast floating weights, buffers and inputs",
       .values = "casts floating weights, buffers and inputs, as `model.to(dtype)`",
       .byDefault = "as declared"},
      {.name = "autocast",
       .type = dtypeIn(&Settings::autocast, {BF16, F16}, "bf16|f16|off"),
       .whereIdle = underAnEngine,
       .help = "Run under automatic mixed precision",
       .values = "`bf16`, `f16`"},
      {.name = "memory_format",
       .type = memoryFormatType(),
       .whereIdle = whereFormatIsIdle,
       .help = "How weights and inputs of rank 4 are laid out",
       .values = "`contiguous`, or [`channels_last`](memory.md#channels-last), as "
                 "`model.to(memory_format=...)` and inputs of rank 4 likewise",
       .byDefault = "`contiguous`"},
      {.name = "budget",
       .type = bytesIn(&Settings::budget),
       .help = "The memory that the process may use, as in 24GiB",
       .values = "a byte size that the process may use",
       .byDefault = "none"},
      {.name = "device",
       .type = deviceType(),
       .help = "The card to judge by; `willfit devices` lists them",
       .values = "a [card's name](devices.md) in quotes, `\"local\"` or `\"local:N\"`; for `fit`, "
                 "also `--device all`",
       .byDefault = "none"},
      {.name = "torch_version",
       .type = torchVersionType(),
       .whereIdle = offTorchCuda,
       .help = "The release of PyTorch to follow on CUDA",
       .values =
           "the release of PyTorch 2 that [`cuda`](gpu.md#the-cuda-runtime) follows, in quotes",
       .byDefault = "`\"2.10\"`"},
      {.name = "allocator",
       .type = allocatorType(),
       .whereIdle = whereAllocatorIsIdle,
       .help = "A PYTORCH_ALLOC_CONF string",
       .values = "a `PYTORCH_ALLOC_CONF` string",
       .byDefault = "`\"\"`"},
      {.name = "cudnn_benchmark",
       .type = switchIn(&Settings::benchmarksCudnn),
       .whereIdle = offTorchCuda,
       .help = "Let cuDNN time its plans for each convolution",
       .values = "a switch, as [`torch.backends.cudnn.benchmark`](gpu.md#cudnn_benchmark)"},
      {.name = "lora",
       .type = recordIn(&Settings::lora, readLora, LoraCalls, "LoRA(...)"),
       .implies = Train,
       .help = "Train low-rank adapters, as peft applies them",
       .values = "[`LoRA(r=8, targets=[...])`](large-models.md#lora); the flag also takes a saved "
                 "adapter"},
      {.name = "quantize",
       .type = recordIn(&Settings::quantize, readQuantize, QuantizeCalls, "FORMAT(...)"),
       .help = "NF4, Int8, GPTQ, AWQ, FP8, MXFP4, NVFP4 or GGUF weights",
       .values = "[`NF4()`, `FP4()`, `Int8()`, `GPTQ()`, `AWQ()`, `FP8()`, "
                 "`MXFP4()`, `NVFP4()`](large-models.md#quantization), alone or in a list; "
                 "[`GGUF(\"Q4_K_M\")`](import-gguf.md#a-mix-for-any-model)"},
      {.name = "parallel",
       .type = parallelType(),
       .help = "DDP, ZeRO, FSDP, Tensor, Pipeline, ExpertParallel or Context, or a list of them",
       .values = "[`DDP(n)`, `ZeRO(n)`, `FSDP(n)`, `Tensor(n)`, `Pipeline(n)`, "
                 "`ExpertParallel(n)`, `Context(n)`](parallel.md), alone or in a list",
       .byDefault = "one GPU"},
      {.name = "compile",
       .type = compileType(),
       .whereIdle =
           [](const Settings &settings) {
             return settings.mode == Mode::Serve
                        ? underAnEngine(settings)
                        : withRuntimeUnless(settings.runtime->compiledBackend().has_value(),
                                            settings);
           },
       .help = "Run the model under torch.compile",
       .values = "a switch, or [`Compile(...)`](compile.md) with `torch.compile`'s arguments"},
      {.name = "attention",
       .type = attentionType(),
       .whereIdle = underAnEngine,
       .help = "The attention that transformers is asked for",
       .values = "[`sdpa`, `eager`, `flash`](attention.md)",
       .byDefault = "the model's own"},
      {.name = "padding",
       .type = switchIn(&Settings::padding),
       .whereIdle = underAnEngine,
       .help = "Pass an attention mask that hides some padding",
       .values = "a switch: an [`attention_mask`](attention.md) is passed, with at least one zero"},
      {.name = "packing",
       .type = switchIn(&Settings::packing),
       .modes = {Infer, Train},
       .help = "Put several samples in each row",
       .values = "a switch: [`position_ids` that restart](attention.md) are passed"},
      {.name = "use_cache",
       .type = switchIn(&Settings::useCache),
       .modes = {Infer, Train},
       .whereIdle = whileCheckpointing,
       .insteadInStep = NeedsDefaultLoop,
       .help = "Have a plain call build and return its cache",
       .values = "a switch: a plain call [builds and returns its cache](attention.md)"},
      {.name = "context_length",
       .type = integerIn(&Settings::contextLength, /*mayBeZero=*/true),
       .help = "The model's own limit on tokens; a longer run warns",
       .values = "the tokens that the model was made for. A longer `seq`, with `new_tokens`, warns",
       .byDefault = "0, for unknown; a config's own"},
      {.name = "new_tokens",
       .type = integerIn(&Settings::newTokens, /*mayBeZero=*/true),
       .modes = {Generate},
       .help = "Tokens to decode after the prompt",
       .values = "the tokens decoded after a prompt of `seq`",
       .byDefault = "0"},
      {.name = "cache_dtype",
       .type = dtypeIn(&Settings::cacheDType, {F32, F16, BF16, F8E4M3, F8E5M2, I8, I4}),
       .modes = {Generate},
       .help = "What generation keeps keys and values in",
       .values = "the dtype that caches are stored in",
       .byDefault = "as appended"},
      {.name = "engine",
       .type = recordIn(&Settings::engine, readEngine, EngineCalls, "ENGINE(...)"),
       .modes = {Serve},
       .implies = Serve,
       .insteadInStep = NeedsDefaultLoop,
       .help = "VLLM or LlamaCpp, with the engine's own options",
       .values = "[`VLLM(...)`, `LlamaCpp(...)`](serving.md)",
       .byDefault = "`LlamaCpp()` for GGUF, else `VLLM()`"},
      {.name = "optimizer",
       .type = optimizerType(),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "make the optimizer in the step, as in `AdamW(net)`",
       .help = "The optimizer, with PyTorch's arguments",
       .values = "PyTorch's, such as `SGD`, `AdamW` or `Muon`, with its arguments; [those of "
                 "bitsandbytes, "
                 "torchao and transformers](large-models.md#optimizers)",
       .byDefault = "`AdamW()`"},
      {.name = "loss",
       .type = layerIn(&Settings::loss, &Settings::lossText, "LOSS(...)",
                       [](const Signature &call) { return call.name.ends_with("Loss"); }),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "compute the loss in the step",
       .help = "The loss, or a list with one for each output",
       .values = "a loss layer, or a list with one (or `None`) for each output, summed",
       .byDefault = "[by the output](language.md#scenario-settings)"},
      {.name = "kernels",
       .type = kernelsType(),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = NeedsDefaultLoop,
       .help = "liger, cut_cross_entropy, ChunkedLoss or LoRAKernels",
       .values = "[`liger`, `Liger(...)`, `cut_cross_entropy`, `ChunkedLoss(chunks)`, "
                 "`LoRAKernels()`](kernels.md), alone or in a list",
       .byDefault = "none"},
      {.name = "accumulate",
       .type = integerIn(&Settings::accumulate),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "call `backward` in a loop, before the optimizer's `step`",
       .help = "Micro-batches for each optimizer step",
       .values = "micro-batches for each optimizer step",
       .byDefault = "1"},
      {.name = "zero_grad",
       .type = choiceIn(&Settings::zeroGrad, ZeroGradNames, &Settings::isZeroGradSet),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "call `zero_grad` in the step",
       .help = "When gradients are freed",
       .values = "`after_step`, `before_backward`, `never`",
       .byDefault = "`after_step`"},
      {.name = "keep_output",
       .type = choiceIn(&Settings::keepOutput, KeepOutputNames, &Settings::isKeepOutputSet),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "a variable holds its tensor until it is assigned again, or deleted",
       .help = "How long the model's output is held",
       .values = "after `out = model(x)`: `step` (gone when the step ends), `loop` (lives until "
                 "the next replaces it), `no`",
       .byDefault = "`no`"},
      {.name = "freeze",
       .type = selectorsIn(&Settings::freeze),
       .modes = {Train},
       .implies = Train,
       .help = "Layers whose weights need no gradient",
       .values = "a list of [selectors](language.md#instances-and-their-names); it only clears "
                 "`requires_grad`",
       .byDefault = "none"},
      {.name = "optimized",
       .type = selectorsIn(&Settings::optimized),
       .modes = {Train},
       .implies = Train,
       .whereIdle = [](const Settings &settings) -> std::optional<std::string> {
         if (settings.parallel || settings.stepsInBackward)
           return settings.parallel ? "with `parallel`" : "with `optimizer_in_backward`";
         return std::nullopt;
       },
       .insteadInStep = "give them to the optimizer in the step",
       .help = "The parameters that the optimizer is given",
       .values = "a list of [selectors](language.md#instances-and-their-names); the others have no "
                 "state, and their gradients are never zeroed",
       .byDefault = "all"},
      {.name = "upcast",
       .type = selectorsIn(&Settings::upcast),
       .modes = {Train},
       .implies = Train,
       .help = "Parameters that are f32 in a half-precision model",
       .values = "a list of [selectors](language.md#instances-and-their-names): these parameters "
                 "are f32 in a half-precision model",
       .byDefault = "none"},
      {.name = "checkpoint",
       .type = selectorsIn(&Settings::checkpoint),
       .modes = {Train},
       .implies = Train,
       .help = "Layers to recompute in the backward pass",
       .values = "a list of [selectors](language.md#instances-and-their-names)",
       .byDefault = "none"},
      {.name = "offload",
       .type = recordIn(&Settings::offload, readOffload, OffloadCalls, "Offload(...)"),
       .modes = {Train},
       .implies = Train,
       .whereIdle = onTheHost,
       .insteadInStep = NeedsDefaultLoop,
       .help = "Keep saved activations in host memory",
       .values = "[`Offload(...)`](gpu.md#offloading)"},
      {.name = "ema",
       .type = amountIn(&Settings::ema, "DECAY|on|off", /*mayStandAlone=*/true),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "write `average = ema(net)` in the step",
       .help = "Keep an averaged copy of the weights",
       .values = "a decay, or `True`: keeps a copy of the parameters and buffers"},
      {.name = "clip_grad_norm",
       .type = amountIn(&Settings::clipsGradients, "NORM|off"),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "call `clip_grad_norm_` in the step",
       .help = "Clip gradients before the optimizer's step",
       .values = "a norm"},
      {.name = "grad_scaler",
       .type = switchIn(&Settings::scalesGradients),
       .modes = {Train},
       .implies = Train,
       .whereIdle = whereScalerIsIdle,
       .help = "Scale the loss with torch.amp.GradScaler",
       .values = "a switch: [`torch.amp.GradScaler`](memory.md#the-gradient-scaler) scales each "
                 "loss, and steps each optimizer"},
      {.name = "reentrant",
       .type = switchIn(&Settings::isReentrant),
       .modes = {Train},
       .implies = Train,
       .whereIdle = withoutCheckpoints,
       .help = "Checkpoint with use_reentrant=True",
       .values = "a switch: [checkpoints are reentrant](trainers.md#reentrant-checkpoints)"},
      {.name = "optimizer_in_backward",
       .type = switchIn(&Settings::stepsInBackward),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = NeedsDefaultLoop,
       .help = "Step each parameter as soon as it has its gradient",
       .values = "a switch: [each gradient is used and freed at "
                 "once](trainers.md#stepping-in-the-backward-pass)"},
      {.name = "trainer",
       .type = trainerType(),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = NeedsDefaultLoop,
       .help = "Whose training loop runs",
       .values = "[`transformers`, `trl`, `axolotl`, `llamafactory`, `torchtune`](trainers.md)",
       .byDefault = "`trl` with an `objective`, else a plain loop"},
      {.name = "objective",
       .type = objectiveType(),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "compute the loss in the step",
       .help = "What a causal language model is trained for",
       .values = "[`sft`, `dpo`, `kto`, `orpo`, `grpo`, or `DPO(...)`, `KTO(...)`, `ORPO()`, "
                 "`GRPO(...)`](trainers.md#objectives)",
       .byDefault = "the model's own loss"},
      {.name = "eval_batch",
       .type = integerIn(&Settings::evalBatch, /*mayBeZero=*/true),
       .modes = {Train},
       .implies = Train,
       .insteadInStep = "evaluate in the step, under `no_grad()`",
       .help = "Also evaluate between steps, at this batch size",
       .values = "the batch size of an [evaluation between steps](trainers.md#evaluation)",
       .byDefault = "0, for none"},
  };
  return Kinds;
}

} // namespace willfit
