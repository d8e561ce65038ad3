// A GPU that a verdict can be for.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

struct Device {
  std::string name;
  /// As nvidia-smi prints it.
  std::string product;
  /// For a local card, what is free on it now.
  int64_t capacityBytes = 0;
  /// The part of that which the driver keeps for itself.
  int64_t driverBytes = 0;
  /// 86 for 8.6; 0 if it is not known.
  int capability = 0;
  /// The gigabytes that it is sold as having.
  int64_t nominalGb = 0;
  /// For `Module::doubts` and `Module::caveats`, unless they are empty.
  std::string doubt = {};
  std::string caveat = {};
  /// Null unless this card was measured on this machine.
  std::shared_ptr<const struct Calibration> calibration = {};
};

/// The driver's share of a card for which there is no reading: a T4's.
constexpr int64_t UsualDriverMiB = 450;

/// In Cards.cpp.
std::vector<Device> builtInCards();

/// `8.6` gives 86, and anything but a capability 0.
int parseCapability(StringRef text);
/// A bare number is in MiB, as nvidia-smi's are.
std::optional<int64_t> parseDeviceMemory(StringRef text);

} // namespace willfit
