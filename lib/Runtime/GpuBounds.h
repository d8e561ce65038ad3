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
  using Bounds::Bounds;

  int64_t lower() override;
  std::vector<std::string> assumptions() const override;

protected:
  /// The driver, the CUDA context and NCCL.
  int64_t expectedOverhead() const;
  int64_t largestOverhead() const;
};

} // namespace willfit
