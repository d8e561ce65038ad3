// What says where `torch.compile` acts. Analysis/Regions.cpp makes regions of it.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerCompiling(Registry &registry) {
  registry.describe("Compiling", "The value of the `compile` setting; compile.md explains it.");
  registry.record(
      Python, "Compile(*, mode=None|'default'|'reduce-overhead'|'max-autotune'|"
              "'max-autotune-no-cudagraphs', backend='inductor', fullgraph=False, dynamic=None, "
              "options=None, disable=False, activation_memory_budget=1.0, layers=None, "
              "loss=False, optimizer=False)");
  registry.describe("Compiling", "A context for `with`: what runs in it is compiled, or with "
                                 "`False` runs eagerly within compiled code.");
  registry.record(Python, "compiled(enabled=True)");
  registry.describe("Compiling", "Ends one compiled graph, and starts the next.");
  registry.function(Python, "graph_break()", [](Arguments &a) -> Object {
    Builder &builder = *a.builder;
    if (!builder.isMuted)
      builder.module.graphBreaks.emplace_back(builder.graph.operations.size(), builder.at.range);
    return {};
  });
}

} // namespace willfit
