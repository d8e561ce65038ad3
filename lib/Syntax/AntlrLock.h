// ANTLR's 4.9 runtime shares its prediction caches among all lexers and parsers, and does not guard
// them well enough for threads.
#pragma once

#include <mutex>

namespace willfit::syntax {

[[nodiscard]] inline std::unique_lock<std::mutex> lockAntlr() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

} // namespace willfit::syntax
