// The options that `LlamaCpp(...)` takes. Each default is `None`, which leaves it to the engine.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerLlamaCppOptions(Registry &registry) {
  registry.describe("Serving", "A value for the `engine` setting, with llama.cpp's own options.");
  registry.record(Python, "LlamaCpp(*, version=None, other_args=None)");
}

} // namespace willfit
