// The buffers that llama.cpp logs for each device, and what a deployment makes of them.
#pragma once

#include "Serve/Engine.h"
#include "Serve/LlamaCpp/Ggml.h"

namespace willfit::llamacpp {

struct DeviceBuffers {
  int64_t model = 0;
  int64_t projector = 0;
  int64_t fullCaches = 0;
  int64_t windowedCaches = 0;
  int64_t states = 0;
  int64_t output = 0;
  int64_t compute = 0;
  /// What the ceiling adds to that.
  int64_t moreCompute = 0;
  /// CUDA's pool, which is in no buffer and grows as kernels borrow from it.
  int64_t scratch = 0;
  int64_t mostScratch = 0;

  int64_t caches() const { return fullCaches + windowedCaches + states; }
  int64_t total() const { return model + projector + caches() + output + compute; }
};

struct Buffers {
  GgmlGraph graph;
  /// The host is the last.
  std::vector<DeviceBuffers> devices;
};

/// Something that stays on a device.
struct Resident {
  int device;
  int64_t bytes;
  int64_t DeviceBuffers::*buffer;
  /// One of these is set.
  WeightId weight;
  const Operation *cache = nullptr;
};

void forEachResident(const Plan &plan, function_ref<void(const Resident &)> visit);
Buffers sizeBuffers(const Plan &plan);

/// In ServedGraph.cpp.
ServedGpu describeDevice(Module &module, const Plan &plan, const Buffers &buffers, int device);
/// In Log.cpp.
std::vector<LogLine> logOf(const Plan &plan, const Buffers &buffers);

} // namespace willfit::llamacpp
