#include "Support/Resources.h"

#include "Support/MemoryLimit.h"
#include "Support/Steps.h"
#include "Support/Units.h"

#include <pthread.h>
#include <sys/resource.h>

namespace willfit {

std::optional<int64_t> memoryLimit() {
  rlim_t lowest = RLIM_INFINITY;
  for (auto resource : {RLIMIT_AS, RLIMIT_DATA})
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      lowest = std::min(lowest, limit.rlim_cur);
  return lowest < INT64_MAX ? std::optional(static_cast<int64_t>(lowest)) : std::nullopt;
}

namespace {

struct ThreadStart {
  function_ref<void()> work;
  int64_t stackBytes;
};

} // namespace

static void *runThread(void *argument) {
  // For what recurses without spending steps, and so within one limit.
  constexpr int64_t SpareBytes = 8 * MiB;
  const ThreadStart &start = *static_cast<const ThreadStart *>(argument);
  StepBudget::stackFloor = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                           static_cast<uintptr_t>(start.stackBytes - SpareBytes);
  start.work();
  return nullptr;
}

// llvm::thread would abort where a thread cannot start, and std::thread has no say in its stack.
void runOnLargeStacks(size_t threads, function_ref<void()> work) {
  constexpr int64_t LeastStack = 16 * MiB;
  constexpr int64_t MostStack = 512 * MiB;
  std::optional<int64_t> limit = memoryLimit();
  ThreadStart start{work,
                    limit ? std::clamp(*limit / 16 / MiB * MiB, LeastStack, MostStack) : MostStack};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, static_cast<size_t>(start.stackBytes));
  std::vector<pthread_t> started;
  started.reserve(threads + 1);
  pthread_t thread{};
  while ((started.empty() || (!limit && started.size() < threads)) &&
         pthread_create(&thread, &attributes, runThread, &start) == 0)
    started.push_back(thread);
  pthread_attr_destroy(&attributes);
  if (started.empty())
    throw std::bad_alloc();
  for (pthread_t each : started)
    pthread_join(each, nullptr);
}

std::string outOfMemoryMessage() {
  std::optional<int64_t> limit = memoryLimit();
  return "willfit itself ran out of memory" +
         (limit ? fmt::format("; `ulimit` allows it {}", formatBytes(*limit)) : "");
}

} // namespace willfit
