#include "Invariants.h"

#include "Analysis/Verdict.h"

namespace willfit::test {

using Problem = std::optional<std::string>;

/// Replays the events with a ledger of its own.
static Problem checkEvents(const Rank &rank) {
  enum class State : uint8_t { Unborn, Resident, Live, Freed };
  const Graph &graph = rank.graph();
  IdVector<StorageId, State> states(graph.storages.size(), State::Unborn);
  for (ValueId resident : graph.residents)
    states[graph.values[resident].storage] = State::Resident;
  for (const MemoryEvent &event : rank.events) {
    // A step may be a repeat of the last, with the same storages.
    if (const Operation &at = graph.operations[event.operation]; at.phase() == phase::Step)
      llvm::replace(states, State::Freed, State::Unborn);
    if (event.kind == MemoryEvent::Kind::Mark)
      continue;
    const Storage &storage = graph.storages[event.storage];
    bool allocates = event.kind == MemoryEvent::Kind::Allocate;
    if (storage.bytes.value() < 0)
      return fmt::format("`{}` has a negative size", storage.name);
    if (std::exchange(states[event.storage], allocates ? State::Live : State::Freed) !=
        (allocates ? State::Unborn : State::Live))
      return fmt::format("`{}` is {}", storage.name,
                         allocates ? "allocated twice" : "freed when it is not live");
  }
  return std::nullopt;
}

static Problem checkBounds(const Analysis &analysis) {
  std::optional<DeviceFit> fit = judge(analysis);
  if (!fit)
    return std::nullopt;
  if (fit->lowerBytes > fit->expectedBytes || fit->expectedBytes > fit->upperBytes)
    return fmt::format("the bounds are out of order: {}, {}, {}", fit->lowerBytes,
                       fit->expectedBytes, fit->upperBytes);
  if (fit->allocatedBytes > fit->reservedBytes)
    return fmt::format("{} bytes are allocated, and {} reserved", fit->allocatedBytes,
                       fit->reservedBytes);
  return std::nullopt;
}

Problem findBrokenInvariant(const Analysis &analysis) {

  for (const Rank &rank : analysis.ranks)
    if (Problem problem = checkEvents(rank))
      return problem;
  SizeContext::Valuation present(analysis.sizes, analysis.sizes.presentValues());
  if (int64_t peak = analysis.worstUnder(present).second; peak != analysis.worst().memory.peakBytes)
    return fmt::format("the symbolic peak is {} at the present sizes, not {}", peak,
                       analysis.worst().memory.peakBytes);
  return checkBounds(analysis);
}

} // namespace willfit::test
