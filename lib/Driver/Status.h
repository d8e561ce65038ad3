// How a command ends.
#pragma once

#include <cstdint>
#include <string>

namespace willfit {

enum ExitStatus : uint8_t { Success = 0, Findings = 1, CannotRun = 2 };

/// The tool cannot do its job, which is exit status 2. An empty message has been printed already.
struct UsageError {
  std::string message;
};

} // namespace willfit
