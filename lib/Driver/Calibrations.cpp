#include "Driver/Calibrations.h"

#include "Driver/Devices.h"
#include "Frontend/Workspace.h"
#include "Hub/Hub.h"
#include "Support/Encoding.h"

#include <llvm/Support/Process.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit {

std::string calibrationsPath() {
  std::string named = llvm::sys::Process::GetEnv("WILLFIT_CALIBRATION").value_or("");
  if (StringRef(named).equals_insensitive("off"))
    return "";
  return named.empty() ? configPath("calibration.json") : named;
}

CalibrationFile readCalibrations(StringRef path) {
  if (path.empty() || hub::isAbsent(path))
    return {};
  llvm::Expected<std::string> bytes = readModelFile(*llvm::vfs::getRealFileSystem(), path);
  if (!bytes)
    fail(Diag::InvalidSetting, "{}", llvm::toString(bytes.takeError()));
  return {decodeText(*bytes), path};
}

/// Starting Python to ask would take far longer than a verdict.
static bool isTorchStillThere(const CalibratedCard &card) {
  llvm::Expected<std::string> text = readModelFile(*llvm::vfs::getRealFileSystem(), card.torchFile);
  if (!text) {
    llvm::consumeError(text.takeError());
    return false;
  }
  llvm::replace(*text, '"', '\'');
  return StringRef(*text).contains("'" + card.torch + "'");
}

std::string whyStale(const CalibratedCard &card) {
  if (!isTorchStillThere(card))
    return "that PyTorch has since been changed or removed";
  // A cluster's login node shares the home of those with the cards, and has no driver to compare.
  std::string driver = localDriverVersion();
  return driver.empty() || driver == card.driver ? "" : "the driver is now " + driver;
}

void applyCalibration(Device &device) {
  CalibrationFile file = readCalibrations(calibrationsPath());
  const CalibratedCard *card = file.find(device.product);
  // A local card's capacity is what is free on it, and the driver's share is already out of that.
  bool isWhole = device.driverBytes > 0;
  // Some products come in two sizes. ECC alone changes the size by a sixteenth.
  if (!card ||
      (isWhole && std::abs(card->totalBytes - device.capacityBytes) > card->totalBytes / 10))
    return;
  if (std::string why = whyStale(*card); !why.empty()) {
    device.caveat += fmt::format("{}The calibration made {} is stale, and is not used: {}. "
                                 "`willfit calibrate` renews it.",
                                 device.caveat.empty() ? "" : " ", card->measured.description, why);
    return;
  }
  device.calibration = std::make_shared<Calibration>(card->measured);
  if (isWhole) {
    device.capacityBytes = std::min(device.capacityBytes, card->totalBytes);
    device.driverBytes = card->measured.driverBytes;
  }
}

} // namespace willfit
