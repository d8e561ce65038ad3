// What any process on an NVIDIA GPU takes beside its framework's allocator.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

struct ContextBytes {
  int64_t least;
  int64_t expected;
  int64_t most;
};

/// Of the CUDA context.
ContextBytes contextBytes(const Target &target);

class GpuBounds : public Bounds {
public:
  explicit GpuBounds(const Workload &work) : Bounds(work), context(contextBytes(work.target)) {}

  int64_t lower() override;
  std::vector<Allowance> allowances() override;
  std::vector<std::string> assumptions() const override;

protected:
  /// The driver, the CUDA context and NCCL.
  int64_t expectedOverhead() const;
  int64_t largestOverhead() const;
  /// How far off the sizes that a library chooses for saved tensors may be.
  int64_t opaqueMargins() const;

  ContextBytes context;
};

} // namespace willfit
