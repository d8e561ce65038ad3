// The signatures of torch.optim. What each allocates is in Autograd/Optimizer.cpp.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerOptimizers(Registry &registry) {
  registry.describe("Optimizers",
                    "Values for the `optimizer` setting, with PyTorch's arguments less `params`.");
  for (StringRef signature :
       {"SGD(lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=False, *, maximize=False, "
        "foreach=None, fused=None)",
        "Adam(lr=0.001, betas=None, eps=1e-08, weight_decay=0, amsgrad=False, *, foreach=None, "
        "maximize=False, capturable=False, fused=None, decoupled_weight_decay=False)",
        "AdamW(lr=0.001, betas=None, eps=1e-08, weight_decay=0.01, amsgrad=False, *, "
        "maximize=False, foreach=None, capturable=False, fused=None)",
        "RMSprop(lr=0.01, alpha=0.99, eps=1e-08, weight_decay=0, momentum=0, centered=False, "
        "capturable=False, foreach=None, maximize=False)",
        "Adagrad(lr=0.01, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10, "
        "foreach=None, *, maximize=False, fused=None)",
        "Adafactor(lr=0.01, beta2_decay=-0.8, eps=None, d=1.0, weight_decay=0.0, *, foreach=None, "
        "maximize=False)",
        "Muon(lr=0.001, weight_decay=0.1, momentum=0.95, nesterov=True, ns_coefficients=None, "
        "eps=1e-07, ns_steps=5, adjust_lr_fn=None|'original'|'match_rms_adamw')"})
    registry.record(Torch, signature);
  registry.describe("Optimizers", "bitsandbytes' optimizers; large-models.md has their state.");
  for (StringRef name : {"Adam8bit", "AdamW8bit", "PagedAdam", "PagedAdamW", "PagedAdam8bit",
                         "PagedAdamW8bit", "PagedAdamW32bit"})
    registry.record(Python, name.str() + "(lr=0.001, betas=None, eps=1e-08, weight_decay=0, "
                                         "min_8bit_size=4096)");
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
