// Bounds the work of one evaluation. Whatever takes time in proportion to its input, or is slow,
// spends steps here, so that no loop around it can run for long. A step is about 0.1 µs.
#pragma once

#include "Support/Limits.h"

#include <cstdint>
#include <utility>

namespace willfit {

class StepBudget {
public:
  /// Holds for this thread while it lives. With none, steps are free.
  StepBudget() : outer(std::exchange(left, limits::EvaluationSteps)) {}
  StepBudget(const StepBudget &) = delete;
  StepBudget &operator=(const StepBudget &) = delete;
  ~StepBudget() { left = outer; }

  /// Fails once the budget is spent.
  static void spend(size_t steps) {
    left -= static_cast<int64_t>(steps);
    if (left < 0 || reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < stackFloor)
      exhaust();
  }

  /// Spending also fails once this thread's stack has grown down to here.
  static inline thread_local uintptr_t stackFloor = 0;

private:
  [[noreturn]] static void exhaust();

  static inline thread_local int64_t left = INT64_MAX;
  int64_t outer;
};

/// What is slower than an instruction.
namespace steps {
constexpr size_t LayerCall = 4;
constexpr size_t Guard = 4;
constexpr size_t Probe = 8;
constexpr size_t Polynomial = 16;
constexpr size_t UnknownValue = 24;
constexpr size_t Error = 128;
} // namespace steps

} // namespace willfit
