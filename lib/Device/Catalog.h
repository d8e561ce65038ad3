// The GPUs that willfit knows: its own table, the user's additions, and those of this machine.
#pragma once

#include "Device/LocalGpus.h"

#include <functional>

namespace willfit {

/// Its functions fail, with a message for the user, by throwing Failure.
class DeviceCatalog {
public:
  /// Adds lines of `name, memory, compute capability`, which hide built-in devices of their name.
  void extend(StringRef csv, StringRef fileName);
  /// Ignores case, punctuation and the maker's name. `local` and `local:N` ask `queryLocal`.
  Device find(StringRef name) const;
  ArrayRef<Device> all() const { return devices; }

  std::function<std::vector<LocalGpu>()> queryLocal;
  /// If set, it may amend each card that is found, as a calibration does.
  std::function<void(Device &)> amend;
  CudaEnvironment cuda;
  /// What `extend` found odd.
  std::vector<std::string> warnings;

private:
  Device findLocal(StringRef name) const;
  [[noreturn]] void rejectName(StringRef name) const;

  /// The built-in ones come first.
  std::vector<Device> devices = builtInCards();
  size_t builtInCount = devices.size();
};

} // namespace willfit
