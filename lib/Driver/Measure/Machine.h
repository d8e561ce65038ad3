// The PyTorch and the GPU that a measurement runs on, and the jobs that Python does there.
#pragma once

#include "Device/LocalGpus.h"
#include "Driver/Python.h"

#include <llvm/Support/JSON.h>

namespace willfit::measure {

// Each function here throws UsageError.

/// A job of the Python package's `_measure/jobs.py`. Nothing if the system killed the process.
/// An error begins with `failing`.
std::optional<llvm::json::Object> perform(const PythonJob &job, StringRef name,
                                          llvm::json::Object plan, StringRef failing);

struct Gpu {
  std::string product;
  int capability = 0;
  /// What CUDA can use of it.
  int64_t usableBytes = 0;
  /// Nothing if nvidia-smi does not give its memory.
  std::optional<LocalGpu> listed = {};
  /// For CUDA_VISIBLE_DEVICES; empty if it is the first that is visible.
  std::string chosenUuid = {};
};

struct Machine {
  std::string torch;
  int torchMinor = 0;
  std::optional<Gpu> gpu = {};
  /// Without one, a clause that says why.
  std::string whyNoGpu = {};
};

/// `device` is a card's name, of which only `local:N` chooses a GPU.
Machine probeMachine(StringRef device, StringRef failing);

} // namespace willfit::measure
