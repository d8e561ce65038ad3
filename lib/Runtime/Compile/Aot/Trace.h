// AOTAutograd's tracing: a region's operations without their in-place writes, and their gradients.
#pragma once

#include "Runtime/Compile/Aot/Joint.h"
#include "Runtime/Compile/Aot/Regions.h"
#include "Runtime/Compile/CompileOptions.h"

namespace willfit {
class Kernels;
}

namespace willfit::aot {

/// What all the functions of a step are compiled with.
struct Setup {
  CompileOptions options;
  CompiledBackend backend;
  /// Unlike an eager backward pass, a traced one is under the autocast that the call is in.
  std::optional<DType> autocast;
};

struct TracedOutput {
  /// Which of the region's inputs it shares memory with, if any. It is then not in
  /// `Joint::outputs`.
  std::optional<size_t> input;
  bool hasTangent;
};

/// Fills `joint`, and describes each of the region's outputs.
std::vector<TracedOutput> trace(Joint &joint, const Regions &regions, const Region &region,
                                ArrayRef<bool> needsGradient, const Kernels &kernels,
                                const Setup &setup);

} // namespace willfit::aot
