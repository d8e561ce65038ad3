#include "Runtime/Compile/Margins.h"

namespace willfit {

/// In hundredths of what the compiler has a say in. They cover every case recorded in the tests.
static constexpr int64_t CompiledMarginBelow = 50;
static constexpr int64_t CompiledMarginAbove = 25;

/// The peak, less what is there before the step starts.
static int64_t bytesOfStep(const Workload &work) {
  int64_t bytes = work.peakBytes;
  for (ValueId resident : work.graph.residents)
    bytes -= work.valuation(work.graph.storageOf(resident).bytes);
  for (const MemoryEvent &event : work.events.take_front(work.memory.firstEvent))
    if (event.kind != MemoryEvent::Kind::Mark)
      bytes -= work.valuation(work.graph.storages[event.storage].bytes) *
               (event.kind == MemoryEvent::Kind::Allocate ? 1 : -1);
  return std::max<int64_t>(bytes, 0);
}

int64_t compiledFloorMargin(const Workload &work) {
  return work.compiled ? bytesOfStep(work) / 100 * CompiledMarginBelow : 0;
}

int64_t compiledCeilingMargin(const Workload &work) {
  return work.compiled ? bytesOfStep(work) / 100 * CompiledMarginAbove : 0;
}

std::string describeCompiledMargins() {
  return fmt::format(
      "The compiler may choose otherwise, so the floor takes {}% less of what the step allocates, "
      "and the ceiling {}% more.",
      CompiledMarginBelow, CompiledMarginAbove);
}

} // namespace willfit
