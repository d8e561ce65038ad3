#include "Runtime/GpuBounds.h"

#include "Support/Units.h"

namespace willfit {

/// The smallest context reported, 287,047,680 bytes, rounded down.
static constexpr int64_t LeastContext = 270 * MiB;
/// Without lazy loading of kernels, contexts of just over 1,000 MB are reported.
static constexpr int64_t LargestContext = 1024 * MiB;

/// 426 MiB is reported on Ada with PyTorch 2.10, and 500 to 700 MiB on Hopper. The top of that
/// range is taken, since a model also loads cuBLAS's and cuDNN's kernels.
static int64_t expectedContext(const Target &target) {
  return (target.capability >= 90 ? 700 : 426) * MiB;
}

ContextBytes contextBytes(const Target &target) {
  return {LeastContext, expectedContext(target), LargestContext};
}

/// NCCL takes memory for each group that a GPU is in, as reported on A100s.
static int64_t collectiveBytes(ArrayRef<int64_t> groups) {
  int64_t bytes = 0;
  for (int64_t gpus : groups)
    bytes += gpus > 2 ? 688'000'000 : gpus == 2 ? 544'000'000 : 0;
  return bytes;
}

int64_t GpuBounds::expectedOverhead() const {
  return work.driverBytes + context.expected + collectiveBytes(work.groups);
}

int64_t GpuBounds::largestOverhead() const {
  return work.driverBytes + context.most + (2 * collectiveBytes(work.groups));
}

int64_t GpuBounds::opaqueMargins() const {
  int64_t margin = 0;
  for (StorageId id : work.memory.liveAfterForward)
    if (const Storage &storage = work.graph.storages[id]; storage.marginParts != 0)
      margin += storage.marginOf(work.valuation(storage.bytes));
  return margin;
}

int64_t GpuBounds::lower() { return work.peakBytes - opaqueMargins() + context.least; }

std::vector<Allowance> GpuBounds::allowances() {
  return {{"context", "a larger CUDA context", context.most - context.expected},
          {"nccl", "larger buffers in NCCL", collectiveBytes(work.groups)}};
}

std::vector<std::string> GpuBounds::assumptions() const {
  std::vector<std::string> said{fmt::format(
      "The CUDA context takes {} ({} to {}){}.", formatBytes(context.expected),
      formatBytes(context.least), formatBytes(context.most),
      work.driverBytes > 0 ? fmt::format(", and the driver {}", formatBytes(work.driverBytes))
                           : "")};
  if (int64_t bytes = collectiveBytes(work.groups); bytes > 0)
    said.push_back(fmt::format("NCCL takes {}; the floor takes none, and the ceiling twice that.",
                               formatBytes(bytes)));
  return said;
}

} // namespace willfit
