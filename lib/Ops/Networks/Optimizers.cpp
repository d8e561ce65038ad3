#include "Ops/Networks/Optimizers.h"

#include "Ops/Core/Registry.h"

namespace willfit {

static std::vector<OptimizerKind> torchOptimizers() {
  using enum UpdateRule;
  return {{"SGD",
           "lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=False, *, maximize=False, "
           "foreach=None, fused=None",
           Sgd},
          {"Adam",
           "lr=0.001, betas=None, eps=1e-08, weight_decay=0, amsgrad=False, *, foreach=None, "
           "maximize=False, capturable=False, fused=None, decoupled_weight_decay=False",
           Adam},
          {"AdamW",
           "lr=0.001, betas=None, eps=1e-08, weight_decay=0.01, amsgrad=False, *, maximize=False, "
           "foreach=None, capturable=False, fused=None",
           Adam, true},
          {"SparseAdam", "lr=0.001, betas=None, eps=1e-08, maximize=False", SparseAdam},
          {"RMSprop",
           "lr=0.01, alpha=0.99, eps=1e-08, weight_decay=0, momentum=0, centered=False, "
           "capturable=False, foreach=None, maximize=False",
           RmsProp},
          {"Adagrad",
           "lr=0.01, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10, "
           "foreach=None, *, maximize=False, fused=None",
           Adagrad},
          {"Adafactor",
           "lr=0.01, beta2_decay=-0.8, eps=None, d=1.0, weight_decay=0.0, *, foreach=None, "
           "maximize=False",
           Adafactor, true},
          {"Muon",
           "lr=0.001, weight_decay=0.1, momentum=0.95, nesterov=True, ns_coefficients=None, "
           "eps=1e-07, ns_steps=5, adjust_lr_fn=None|'original'|'match_rms_adamw'",
           Muon, true},
          {"NAdam",
           "lr=0.002, betas=None, eps=1e-08, weight_decay=0, momentum_decay=0.004, "
           "decoupled_weight_decay=False, *, foreach=None, maximize=False",
           NAdam},
          {"RAdam",
           "lr=0.001, betas=None, eps=1e-08, weight_decay=0, decoupled_weight_decay=False, *, "
           "foreach=None, maximize=False",
           RAdam},
          {"Adamax",
           "lr=0.002, betas=None, eps=1e-08, weight_decay=0, foreach=None, *, maximize=False",
           Adamax},
          {"Adadelta",
           "lr=1.0, rho=0.9, eps=1e-06, weight_decay=0, foreach=None, *, maximize=False", Adadelta},
          {"ASGD",
           "lr=0.01, lambd=0.0001, alpha=0.75, t0=1000000.0, weight_decay=0, foreach=None, "
           "maximize=False",
           Asgd},
          {"Rprop", "lr=0.01, etas=None, step_sizes=None, *, foreach=None, maximize=False", Rprop}};
}

static std::vector<OptimizerKind> bitsandbytesOptimizers() {
  constexpr StringRef Adam = "lr=0.001, betas=None, eps=1e-08, weight_decay=0, min_8bit_size=4096";
  constexpr StringRef Lion = "lr=0.0001, betas=None, weight_decay=0, min_8bit_size=4096";
  constexpr StringRef RmsProp =
      "lr=0.01, alpha=0.99, eps=1e-08, weight_decay=0, momentum=0, min_8bit_size=4096";
  constexpr StringRef AdEMAMix = "lr=0.001, betas=None, alpha=5.0, t_alpha=None, t_beta3=None, "
                                 "eps=1e-08, weight_decay=0.01, min_8bit_size=4096";
  std::vector<OptimizerKind> kinds;
  // Their names say how the state is held. Three plain names are PyTorch's.
  for (auto [stem, parameters, moments, hasPlainName, mayBePaged] :
       std::to_array<std::tuple<StringRef, StringRef, int, bool, bool>>(
           {{"Adam", Adam, 2, false, true},
            {"AdamW", Adam, 2, false, true},
            {"Lion", Lion, 1, true, true},
            {"RMSprop", RmsProp, 1, false, false},
            {"AdEMAMix", AdEMAMix, 3, true, true}}))
    for (bool isPaged : {false, true})
      for (auto [suffix, bits] : {std::pair<StringRef, int>{"", 32}, {"8bit", 8}, {"32bit", 32}})
        if (isPaged ? mayBePaged : hasPlainName || !suffix.empty())
          kinds.push_back({.name = fmt::format("{}{}{}", isPaged ? "Paged" : "", stem, suffix),
                           .parameters = parameters,
                           .rule = UpdateRule::Bitsandbytes,
                           .package = "bitsandbytes",
                           .moments = moments,
                           .stateBits = bits,
                           .isPaged = isPaged});
  return kinds;
}

static std::vector<OptimizerKind> otherOptimizers() {
  auto torchao = [](std::string name, StringRef parameters, int bits, int tableSize) {
    return OptimizerKind{.name = std::move(name),
                         .parameters = parameters,
                         .rule = UpdateRule::Torchao,
                         .package = "torchao",
                         .stateBits = bits,
                         .tableSize = tableSize};
  };
  constexpr StringRef WideBlocks = "lr=0.001, betas=None, eps=1e-08, weight_decay=0.01, "
                                   "amsgrad=False, *, block_size=256, bf16_stochastic_round=False";
  constexpr StringRef NarrowBlocks =
      "lr=0.001, betas=None, eps=1e-08, weight_decay=0.01, amsgrad=False, *, block_size=128, "
      "bf16_stochastic_round=False";
  return {{"HfAdafactor",
           "lr=0.001, eps=None, clip_threshold=1.0, decay_rate=-0.8, beta1=None, weight_decay=0.0, "
           "scale_parameter=False, relative_step=False, warmup_init=False",
           UpdateRule::HfAdafactor, true, "transformers"},
          torchao("TorchaoAdamW8bit", WideBlocks, 8, 256),
          torchao("TorchaoAdamW4bit", NarrowBlocks, 4, 16),
          torchao("TorchaoAdamWFp8", WideBlocks, 8, 0)};
}

namespace {
struct OptimizerFamily {
  StringRef description;
  Scope scope;
  std::vector<OptimizerKind> kinds;
};
} // namespace

static ArrayRef<OptimizerFamily> optimizerFamilies() {
  static const std::vector<OptimizerFamily> Families{
      {"Values for the `optimizer` setting, with PyTorch's arguments less `params`.", Torch,
       torchOptimizers()},
      {"bitsandbytes' optimizers; large-models.md has their state.", Python,
       bitsandbytesOptimizers()},
      {"transformers' Adafactor, with the defaults that `Trainer` gives it, and torchao's AdamW.",
       Python, otherOptimizers()}};
  return Families;
}

const OptimizerKind *findOptimizer(StringRef name) {
  for (const OptimizerFamily &family : optimizerFamilies())
    for (const OptimizerKind &kind : family.kinds)
      if (kind.name == name)
        return &kind;
  return nullptr;
}

void registerOptimizers(Registry &registry) {
  for (const OptimizerFamily &family : optimizerFamilies()) {
    registry.describe("Optimizers", family.description);
    for (const OptimizerKind &kind : family.kinds)
      registry.record(family.scope, fmt::format("{}({})", kind.name, kind.parameters));
  }
  registry.describe("Optimizers",
                    "The value of the `offload` setting; gpu.md explains it. axolotl's offloaded "
                    "checkpoints are `checkpoints_only=True, lb=0`. The activation offloading of "
                    "torchtune and TRL is `min_bytes=1024, lag=5`.");
  registry.record(Python, "Offload(n_tensors=-1, lb=1, incl_scopes=None, excl_scopes=None, "
                          "save_on_cpu=False, *, checkpoints_only=False, min_bytes=0, lag=0)");
  registry.describe("Optimizers", "Values for the `objective` setting; trainers.md explains them.");
  for (StringRef signature :
       {"DPO(*, reference=True, precompute=False)", "KTO(*, precompute=False, kl=True)", "ORPO()",
        "GRPO(*, generations=8, completion=256, beta=0.0, steps_per_generation=None, iterations=1, "
        "vllm=None|'server'|'colocate', vllm_memory=0.3)"})
    registry.record(Python, signature);
}

} // namespace willfit
