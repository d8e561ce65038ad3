// What `torch.compile` was asked for.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// Inductor's code generator.
enum class CompiledBackend : uint8_t { Cpu, Cuda };

struct CompileOptions {
  /// `backend="aot_eager"` partitions the graph, and runs each node as a kernel of its own.
  bool usesInductor = true;
  /// These two are what `mode` stands for.
  bool usesCudaGraphs = false;
  bool tunesFully = false;
  /// `dynamic=True`: sizes are symbols to PyTorch too.
  bool isDynamic = false;
  double activationMemoryBudget = 1;
  /// Inductor's options of those names.
  bool padsShapes = true;
  bool optimizesLayout = true;
  bool reordersForPeakMemory = true;
};

} // namespace willfit
