#include "Device/Device.h"

#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace willfit {

int parseCapability(StringRef text) {
  double capability = 0;
  return text.trim().getAsDouble(capability) || !(capability >= 1 && capability < 100)
             ? 0
             : static_cast<int>(std::lround(capability * 10));
}

std::optional<int64_t> parseDeviceMemory(StringRef text) {
  text = text.trim();
  return parseBytes(!text.empty() && llvm::isDigit(text.back()) ? text.str() + "MiB" : text.str());
}

} // namespace willfit
