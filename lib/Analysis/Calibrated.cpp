#include "Analysis/Calibrated.h"

#include "Device/Calibration.h"

namespace willfit {

static bool runsInCudaPyTorch(const Settings &settings) {
  return settings.runtime == &runtimeCuda() && settings.mode != Mode::Serve;
}

const Calibration *calibrationFor(const Settings &settings) {
  const Calibration *found = settings.device ? settings.device->calibration.get() : nullptr;
  return found && runsInCudaPyTorch(settings) && found->torchMinor == settings.torchMinor ? found
                                                                                          : nullptr;
}

std::string describeCalibration(const Settings &settings) {
  if (!settings.device || !settings.device->calibration || !settings.runtime->hasDeviceMemory())
    return "";
  StringRef when = settings.device->calibration->description;
  if (calibrationFor(settings))
    return fmt::format("The context, the driver's share and the workspaces are as calibrated {}.",
                       when);
  return fmt::format("Only the driver's share is as calibrated {}; the rest {}.", when,
                     runsInCudaPyTorch(settings)
                         ? fmt::format("is stale for PyTorch 2.{}", settings.torchMinor)
                         : "is for PyTorch's own runs");
}

} // namespace willfit
