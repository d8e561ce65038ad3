// Work that is shared among threads. Each function waits for all of it, and then throws what the
// first task to fail in their order threw.
#pragma once

#include "Support/LLVM.h"

#include <functional>

namespace willfit {

void forEachTogether(size_t count, function_ref<void(size_t)> task);

inline void runTogether(ArrayRef<std::function<void()>> tasks) {
  forEachTogether(tasks.size(), [&](size_t index) { tasks[index](); });
}

} // namespace willfit
