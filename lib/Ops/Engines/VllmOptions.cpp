// The options that `VLLM(...)` takes. Each default is `None`, which leaves it to the engine.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerVllmOptions(Registry &registry) {
  registry.describe("Serving", "A value for the `engine` setting, with vLLM's own options.");
  registry.record(Python, "VLLM(*, version=None, other_args=None)");
}

} // namespace willfit
