#include "Support/Together.h"

#include "Support/Resources.h"

#include <atomic>

namespace willfit {

void forEachTogether(size_t count, function_ref<void(size_t)> task) {
  // Each holds an analysis. There may be more of them than cores, since tasks are few and uneven.
  constexpr size_t MostThreads = 8;
  if (count <= 1)
    return count == 1 ? task(0) : void();
  std::vector<std::exception_ptr> failures(count);
  std::atomic<size_t> taken = 0;
  runOnLargeStacks(std::min(count, MostThreads), [&] {
    for (size_t index = taken++; index < count; index = taken++) {
      try {
        task(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
  });
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
}

} // namespace willfit
