// The signatures of the `kernels` setting's values, which Scenario/Records reads.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerKernelLibraries(Registry &registry) {
  registry.describe("Large models", "Values for the `kernels` setting, alone or in a list. "
                                    "kernels.md says what each replaces.");
  for (StringRef name : {"liger", "Liger"})
    registry.record(Python, name.str() + "(*, rope=True, rms_norm=True, glu=True, layer_norm=True, "
                                         "cross_entropy=False, fused_linear_cross_entropy=True, "
                                         "before_load=False)");
  registry.record(Python, "cut_cross_entropy()");
  registry.record(Python, "ChunkedLoss(chunks=None, *, logits=False, tokens=None, labelled=None)");
  registry.record(Python, "LoRAKernels(*, mlp=True, qkv=True, o=True)");
}

} // namespace willfit
