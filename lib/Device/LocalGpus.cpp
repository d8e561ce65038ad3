#include "Device/LocalGpus.h"

#include "Support/Diagnostic.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

std::vector<LocalGpu> parseLocalGpus(StringRef csv, ArrayRef<StringRef> optionalFields) {
  constexpr size_t Needed = 5;
  std::vector<LocalGpu> gpus;
  for (StringRef line : llvm::split(csv, '\n')) {
    SmallVector<StringRef> cells;
    line.trim().split(cells, ',');
    int index = 0;
    if (cells.size() < Needed || cells[0].trim().getAsInteger(10, index))
      continue; // a header, or a warning
    auto cellOf = [&](StringRef field) {
      for (auto [name, cell] : llvm::zip(optionalFields, llvm::drop_begin(cells, Needed)))
        if (name == field)
          return cell.trim();
      return StringRef();
    };
    gpus.push_back({index, cells[1].trim().str(), parseDeviceMemory(cells[2]),
                    parseDeviceMemory(cells[3]), parseDeviceMemory(cells[4]),
                    parseCapability(cellOf("compute_cap")), cellOf("uuid").str(),
                    cellOf("mig.mode.current") == "Enabled"});
  }
  return gpus;
}

static const LocalGpu &gpuNumbered(int index, ArrayRef<LocalGpu> gpus, StringRef namedBy = "") {
  const LocalGpu *gpu =
      llvm::find_if(gpus, [&](const LocalGpu &each) { return each.index == index; });
  if (gpu == gpus.end())
    fail(Diag::InvalidSetting, "there is no GPU {}{}; nvidia-smi lists {}", index, namedBy,
         counted(std::ssize(gpus), "GPU"));
  return *gpu;
}

/// `entry` is an index, or the start of a UUID.
static const LocalGpu &firstVisibleGpu(StringRef entry, ArrayRef<LocalGpu> gpus) {
  if (entry.starts_with("MIG-"))
    fail(Diag::InvalidSetting,
         "CUDA_VISIBLE_DEVICES begins with a MIG instance, whose memory is not its card's; give "
         "what `nvidia-smi` shows for the instance as `--budget`");
  if (entry.starts_with("GPU-")) {
    auto isNamed = [&](const LocalGpu &gpu) {
      return StringRef(gpu.uuid).starts_with_insensitive(entry);
    };
    if (int64_t count = llvm::count_if(gpus, isNamed); count != 1)
      fail(Diag::InvalidSetting,
           "CUDA_VISIBLE_DEVICES begins with `{}`, which starts the UUID of {}; `nvidia-smi -L` "
           "lists them",
           entry, counted(count, "GPU"));
    return *llvm::find_if(gpus, isNamed);
  }
  // CUDA reads a number as far as it goes.
  int index = 0;
  if (StringRef(entry).consumeInteger(10, index) || index < 0)
    fail(Diag::InvalidSetting,
         "CUDA_VISIBLE_DEVICES {}, which hides every GPU; `local:N` names one all the same",
         entry.empty() ? "is empty" : fmt::format("begins with `{}`", entry));
  return gpuNumbered(index, gpus, ", the first in CUDA_VISIBLE_DEVICES");
}

Device findLocalGpu(StringRef name, ArrayRef<LocalGpu> gpus, const CudaEnvironment &cuda) {
  bool isBare = !name.contains(':');
  int index = 0;
  if (!isBare && name.split(':').second.trim().getAsInteger(10, index))
    fail(Diag::InvalidSetting, "a local GPU is `local` or `local:N`, not `{}`", name);
  StringRef entry = cuda.visibleDevices ? StringRef(*cuda.visibleDevices).split(',').first : "";
  entry = entry.trim();
  const LocalGpu &gpu =
      isBare && cuda.visibleDevices ? firstVisibleGpu(entry, gpus) : gpuNumbered(index, gpus);
  if (!gpu.freeBytes)
    fail(
        Diag::InvalidSetting,
        "nvidia-smi gives N/A for the free memory of GPU {} ({}); use `--budget`, or name a device",
        gpu.index, gpu.product);
  Device device{fmt::format("local:{}", gpu.index), gpu.product, *gpu.freeBytes, 0, gpu.capability};
  if (gpu.hasMigInstances)
    device.doubt =
        fmt::format("GPU {} is divided into MIG instances, and a process gets only one", gpu.index);
  auto isAlike = [&](const LocalGpu &other) { return other.product == gpu.product; };
  if (isBare && !cuda.isInBusOrder && !entry.starts_with("GPU-") && !llvm::all_of(gpus, isAlike))
    device.caveat = fmt::format(
        "`local` is taken to be nvidia-smi's GPU {} ({}). This machine's cards differ, and CUDA "
        "counts the fastest first unless CUDA_DEVICE_ORDER is PCI_BUS_ID.",
        gpu.index, gpu.product);
  return device;
}

} // namespace willfit
