#include "Analysis/Variants.h"

namespace willfit {

static Changes without(Changes changes, Change::Reach reach) {
  llvm::erase_if(changes, [&](const Change *change) { return change->reach == reach; });
  return changes;
}

static std::vector<int64_t> sizesIn(const Settings &settings, const Analysis &given) {
  std::vector<int64_t> values = given.sizes.presentValues();
  values.front() = settings.batch;
  for (const auto &[name, value] : settings.dims)
    if (std::optional<size_t> symbol = given.sizes.findSymbol(name))
      values[*symbol] = value;
  return values;
}

const Analysis *Variants::find(const Changes &changes) const {
  return changes.empty()               ? &given
         : changes == approach.changes ? approach.analysis.get()
         : changes == resized.changes  ? resized.analysis.get()
                                       : nullptr;
}

bool Variants::isResizing(Changes changes) const {
  return find(without(std::move(changes), Change::Reach::Sizes)) != nullptr;
}

bool Variants::isHopelessUpdate(const Changes &changes) const {
  Changes others = without(changes, Change::Reach::Update);
  const Analysis *rest = others == changes ? nullptr : find(others);
  return rest && bytesApartFromUpdate(*rest) > given.settings.capacity().bytes;
}

/// Compiling takes several times as long as the rest of an analysis.
bool Variants::isHopelessCompilation(const Settings &settings) const {
  Diagnostics ignored;
  return settings.compiles() && isWorthSampling(given) &&
         isSampleTooLarge(*analyze(program, settings, ignored, nullptr, Blocks::Sampled));
}

/// Nothing if the analysis does not hold for those values.
static std::optional<Outlook> outlookAt(const Analysis &base, std::vector<int64_t> values) try {
  SizeContext::Valuation valuation(base.sizes, std::move(values));
  return valuation.satisfiesGuards() ? std::optional(outlookOf(base, valuation)) : std::nullopt;
} catch (const Failure &) {
  return std::nullopt;
}

std::optional<Outlook> Variants::judgeChanged(const Settings &settings, Changes changes) {
  Changes unsized = without(changes, Change::Reach::Sizes);
  if (const Analysis *base = find(unsized))
    if (std::optional<Outlook> outlook = outlookAt(*base, sizesIn(settings, given)))
      return outlook;
  if (isHopelessUpdate(changes) || isHopelessCompilation(settings))
    return Outlook();
  resized = {};
  Diagnostics ignored;
  std::unique_ptr<Analysis> analysis = analyze(program, settings, ignored);
  if (!analysis->isComplete)
    return std::nullopt;
  Outlook outlook = outlookOf(*analysis);
  if (unsized != changes)
    resized = {std::move(unsized), std::move(analysis)};
  else if (changes.size() == 1 && changes.front()->reach == Change::Reach::Approach)
    approach = {std::move(changes), std::move(analysis)};
  return outlook;
}

} // namespace willfit
