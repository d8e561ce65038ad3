// The stack and the memory that the process itself has to work in.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// Runs `work`, which must not throw, on up to `threads` threads at once, and waits for them. The
/// limits on nesting multiply, and at their worst need more stack than a process starts with.
/// Under `ulimit -v` or `-d` there is one thread, with less. Throws `bad_alloc` if none can start.
void runOnLargeStacks(size_t threads, function_ref<void()> work);

/// What to tell the user of a `bad_alloc`.
std::string outOfMemoryMessage();

} // namespace willfit
