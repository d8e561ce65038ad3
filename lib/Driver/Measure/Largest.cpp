#include "Driver/Measure/Largest.h"

#include "Analysis/Neighbours.h"
#include "Support/Text.h"

#include <llvm/ADT/Sequence.h>

namespace willfit::measure {

/// How far from a value that the model refuses another is looked for.
static constexpr int64_t Reach = 256;
/// Until the answer is enclosed, each stride is this many times the last.
static constexpr int64_t Growth = 4;

static void requireUnknown(const Analysis &analysis, StringRef symbol) {
  if (!analysis.sizes.findSymbol(symbol)) {
    SmallVector<StringRef> names;
    for (const Symbol &each : analysis.sizes.symbols())
      names.push_back(each.name);
    throw UsageError{fmt::format("`--solve` must be {}, not `{}`", alternatives(names), symbol)};
  }
  if (analysis.settings.capacity().bytes == 0)
    throw UsageError{"on the CPU, `--solve` needs something to fit in; give `--budget SIZE`"};
}

Largest findLargest(const Bench &bench, const Program &program, const Analysis &analysis,
                    StringRef symbol) {
  requireUnknown(analysis, symbol);
  Largest largest{solve(program, analysis, symbol)};
  const Solution &predicted = largest.predicted;
  if (!predicted.hasEffect)
    throw UsageError{fmt::format("no size depends on `{}`, so it has no largest value", symbol)};
  // The answer is at least `low`, and below `high`.
  int64_t &low = largest.value;
  int64_t high = predicted.modelLimit.empty() ? INT64_MAX : predicted.impossibleAbove + 1;
  auto tryAt = [&](int64_t value) {
    if (value <= low || value >= high)
      return false;
    Diagnostics refusals;
    std::unique_ptr<Analysis> there =
        analyze(program, withValue(analysis.settings, symbol, value), refusals);
    if (!there->isComplete)
      return false;
    if (llvm::errs().is_displayed())
      (llvm::errs() << fmt::format("willfit: trying {} {}\n", symbol, value)).flush();
    const Trial &trial = largest.trials.emplace_back(Trial{value, bench.attempt(*there)});
    (trial.outcome.shortage ? high : low) = value;
    return true;
  };
  auto tryNear = [&](int64_t value) {
    return llvm::any_of(llvm::seq(Reach), [&](int64_t distance) {
      return tryAt(value + distance) || tryAt(value - distance - 1);
    });
  };
  bool hasFailed = false;
  for (int64_t next = std::max<int64_t>(predicted.expected, 1), stride = 1; tryNear(next);) {
    hasFailed |= largest.trials.back().outcome.shortage.has_value();
    next = low + ((high - low) / 2);
    if (!hasFailed)
      next = std::min(low + stride, high - 1);
    else if (low == 0)
      next = std::max(high - stride, next);
    stride = std::min(stride * Growth, next);
  }
  return largest;
}

} // namespace willfit::measure
