// What `ulimit` allows this process.
#pragma once

#include <cstdint>
#include <optional>

namespace willfit {

/// The lower of `ulimit -v` and `ulimit -d`, each of which counts a stack that is never touched.
std::optional<int64_t> memoryLimit();

} // namespace willfit
