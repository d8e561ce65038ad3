#include "Analysis/Neighbours.h"

namespace willfit {

Settings withValue(Settings settings, StringRef symbol, int64_t value) {
  (symbol == "batch" ? settings.batch : settings.dims[symbol.str()]) = value;
  return settings;
}

std::optional<bool> Neighbours::ask(size_t symbol, int64_t value, Question question) try {
  refusal.clear();
  std::vector<int64_t> values = original.sizes.presentValues();
  values[symbol] = value;
  SmallVector<const Analysis *> known{&original};
  for (const std::unique_ptr<Analysis> &other : others)
    known.push_back(other.get());
  for (const Analysis *each : known)
    if (SizeContext::Valuation valuation(each->sizes, values); valuation.satisfiesGuards())
      return question(*each, valuation);
  if (analysesLeft == 0)
    return std::nullopt;
  --analysesLeft;
  Diagnostics found;
  std::unique_ptr<Analysis> other = analyze(
      program, withValue(original.settings, original.sizes.symbols()[symbol].name, value), found);
  if (!other->isComplete) {
    refusal = firstError(found);
    return std::nullopt;
  }
  constexpr size_t MostKept = 3;
  others.push_front(std::move(other));
  others.resize(std::min(others.size(), MostKept));
  SizeContext::Valuation valuation(others.front()->sizes, values);
  return question(*others.front(), valuation);
} catch (const Failure &) {
  return false;
}

int64_t furthest(int64_t limit, function_ref<bool(int64_t)> holds) {
  int64_t good = 0;
  int64_t bad = 1;
  while (good < limit && holds(bad)) {
    good = bad;
    bad = std::min(bad * 4, limit);
  }
  while (bad - good > 1) {
    int64_t middle = good + ((bad - good) / 2);
    (holds(middle) ? good : bad) = middle;
  }
  return good;
}

} // namespace willfit
