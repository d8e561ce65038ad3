// What differs between releases of PyTorch, and between cards, on CUDA.
#pragma once

#include "IR/Target.h"
#include "IR/TensorType.h"
#include "Support/Units.h"

namespace willfit {

struct CudaVersion : Target {
  explicit CudaVersion(const Target &target) : Target(target) {}

  bool fusesRmsNorm() const { return torchMinor >= 9; }
  bool autocastsRmsNorm() const { return torchMinor >= 12; }
  bool prefersCudnnAttention() const {
    return capability >= 90 && capability < 110 && (torchMinor >= 11 || torchMinor == 9);
  }
  bool sharesHeadsInEfficientAttention() const { return torchMinor >= 14; }

  /// cuDNN may run f32 as TF32 unless it is told not to.
  bool hasTensorCoresFor(DType dtype) const {
    return dtype != DType::F64 && capability >= (dtype == DType::F16 ? 70 : 80);
  }

  /// The multiprocessors of the largest card of its capability, times the threads of each.
  int64_t mostResidentThreads() const {
    struct Generation {
      int capability;
      int64_t multiprocessors;
      int64_t threads;
    };
    constexpr auto Generations = std::to_array<Generation>({{120, 188, 1536},
                                                            {100, 160, 2048},
                                                            {90, 132, 2048},
                                                            {89, 142, 1536},
                                                            {86, 84, 1536},
                                                            {80, 108, 2048},
                                                            {75, 72, 1024},
                                                            {0, 80, 2048}});
    const Generation &own = *llvm::find_if(
        Generations, [&](const Generation &each) { return each.capability <= capability; });
    return own.multiprocessors * own.threads;
  }

  /// From CublasHandlePool.cpp.
  int64_t blasWorkspaceBytes() const {
    bool isLarge = capability == 90 || (capability >= 100 && torchMinor >= 11);
    return isLarge ? 32 * MiB : (8 * MiB) + (MiB / 8);
  }
  bool keepsBlasWorkspace() const { return torchMinor < 15; }
  /// cuBLASLt has a workspace of its own until it comes to share cuBLAS's.
  bool hasLtWorkspace() const { return torchMinor < 12; }
  bool keepsLtWorkspace() const { return torchMinor >= 9; }
  /// Between free blocks of one size. Before, the lowest address won.
  bool prefersOldestSegment() const { return torchMinor >= 13; }
};

} // namespace willfit
