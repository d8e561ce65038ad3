// This machine's GPUs: what nvidia-smi says of them, and which one CUDA would use.
#pragma once

#include "Device/Device.h"

namespace willfit {

/// One line of nvidia-smi's answer. A figure that it gives as `[N/A]` is absent.
struct LocalGpu {
  int index = 0;
  std::string product;
  std::optional<int64_t> totalBytes;
  std::optional<int64_t> usedBytes;
  std::optional<int64_t> freeBytes;
  int capability = 0;
  std::string uuid = {};
  bool hasMigInstances = false;
};

/// What nvidia-smi is asked for: the first always, and then those of the second that it knows.
constexpr StringRef NeededGpuFields = "index,name,memory.total,memory.used,memory.free";
constexpr auto OptionalGpuFields =
    std::to_array<StringRef>({"compute_cap", "uuid", "mig.mode.current"});
std::vector<LocalGpu> parseLocalGpus(StringRef csv, ArrayRef<StringRef> optionalFields);

struct CudaEnvironment {
  /// `CUDA_VISIBLE_DEVICES`, if it is set.
  std::optional<std::string> visibleDevices;
  /// `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`, so that CUDA counts cards as nvidia-smi does.
  bool isInBusOrder = false;
};

/// What `local` or `local:N` means. Throws Failure.
Device findLocalGpu(StringRef name, ArrayRef<LocalGpu> gpus, const CudaEnvironment &cuda);

} // namespace willfit
