#include "Support/Resources.h"

#include "Support/MemoryLimit.h"
#include "Support/Steps.h"
#include "Support/Units.h"

#include <llvm/Support/SaveAndRestore.h>

#include <pthread.h>
#include <sys/resource.h>

// The sanitizer would lose track of the stack.
#if defined(__GLIBC__) && !LLVM_ADDRESS_SANITIZER_BUILD
#define WILLFIT_SWITCHES_STACKS
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#endif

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

#ifdef WILLFIT_SWITCHES_STACKS
/// A second thread is slow to start, and would make each count of references and each malloc
/// atomic.
static void runOnThisThread(ThreadStart &start) {
  auto bytes = static_cast<size_t>(start.stackBytes);
  void *stack = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED)
    throw std::bad_alloc();
  mprotect(stack, getpagesize(), PROT_NONE);
  static thread_local ThreadStart *pending = nullptr;
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack, .ss_size = bytes};
  callee.uc_link = &caller;
  makecontext(&callee, [] { runThread(std::exchange(pending, nullptr)); }, 0);
  pending = &start;
  llvm::SaveAndRestore floor(StepBudget::stackFloor);
  swapcontext(&caller, &callee);
  munmap(stack, bytes);
}
#endif

// llvm::thread would abort where a thread cannot start, and std::thread has no say in its stack.
void runOnLargeStacks(size_t threads, function_ref<void()> work) {
  constexpr int64_t LeastStack = 16 * MiB;
  constexpr int64_t MostStack = 512 * MiB;
  std::optional<int64_t> limit = memoryLimit();
  ThreadStart start{work,
                    limit ? std::clamp(*limit / 16 / MiB * MiB, LeastStack, MostStack) : MostStack};
#ifdef WILLFIT_SWITCHES_STACKS
  if (threads == 1)
    return runOnThisThread(start);
#endif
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
