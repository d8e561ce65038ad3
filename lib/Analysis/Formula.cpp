// The formula is right for as long as the peak stays at the same event. The search for the ends of
// its range assumes that the peak, once it has moved, does not come back. That is so for the
// batch, in which every size is linear.
#include "Analysis/Formula.h"

#include "Analysis/Neighbours.h"

namespace willfit {

Formula peakFormula(const Program &program, const Analysis &analysis) {
  Formula formula;
  SizeTally live;
  for (StorageId storage : analysis.worst().memory.liveAtPeak)
    live.add(analysis.worst().graph().storages[storage].bytes);
  formula.bytes = live.total();
  // An engine's sizes follow from its options, and not from the symbols.
  if (analysis.deployment) {
    formula.bytes = formula.bytes.value();
    return formula;
  }
  // Past a guard only another analysis can tell. That is worth its time for a small model whose
  // range would otherwise be one value, unless it would have to be compiled again.
  constexpr size_t MostOperationsToRepeat = 5000;
  bool isSmall = !analysis.settings.compiles() &&
                 analysis.module().forward.operations.size() <= MostOperationsToRepeat;
  for (size_t index = 0; index < analysis.sizes.symbols().size(); ++index) {
    if (!analysis.worst().curve().dependsOn(analysis.sizes, index))
      continue;
    std::vector<int64_t> values = analysis.sizes.presentValues();
    int64_t present = values[index];
    bool isPinned = !Neighbours(program, analysis, 0)
                         .holdsAt(index, present + (present < INT64_MAX),
                                  [](const Analysis &, SizeContext::Valuation &) { return true; });
    Neighbours neighbours(program, analysis, isSmall && isPinned ? 2 : 0);
    auto holdsAt = [&](int64_t offset) {
      return !__builtin_add_overflow(present, offset, &values[index]) &&
             neighbours.holdsAt(index, values[index],
                                [&](const Analysis &there, SizeContext::Valuation &valuation) {
                                  return there.worstUnder(valuation).second ==
                                         SizeContext::Valuation(analysis.sizes,
                                                                values)(formula.bytes);
                                });
    };
    constexpr int64_t Horizon = 1 << 20;
    int64_t above = furthest(Horizon, holdsAt);
    int64_t below = furthest(present - 1, [&](int64_t offset) { return holdsAt(-offset); });
    formula.ranges.push_back({analysis.sizes.symbols()[index].name, present - below,
                              above == Horizon ? std::nullopt : std::optional(present + above)});
  }
  return formula;
}

} // namespace willfit
