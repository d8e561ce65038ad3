#include "Analysis/ServingFit.h"

#include "Analysis/Redeployer.h"
#include "IR/Structure.h"
#include "Support/Text.h"

namespace willfit {

Solution DialAnswer::solution() const {
  return {.symbol = name.str(),
          .safe = safe.value_or(0),
          .expected = expected.value_or(0),
          .impossibleAbove = possible.value_or(0),
          .modelLimit = limit,
          .expectedBytes = expectedBytes};
}

static std::vector<Dial> dialsUnder(const Settings &asked, const Analysis &analysis) {
  return engineOf(asked).dials(analysis.module(), asked, *analysis.deployment);
}

std::vector<Dial> dialsOf(const Analysis &analysis) {
  return dialsUnder(analysis.settings, analysis);
}

bool isCalled(const Dial &dial, StringRef word) {
  std::string name = word.ltrim('-').str();
  llvm::replace(name, '-', '_');
  return !name.empty() && (name == dial.name || name == dial.option ||
                           (dial.name == LengthDim && (name == "length" || name == "context")) ||
                           (dial.name == "batch" && name == "concurrency"));
}

/// The hardest step with `fits`, or 0. A context that is too short to use does not count, where a
/// longer one is likely.
static int64_t safeStep(Redeployer &redeploy, const Dial &dial, const Settings &from,
                        int64_t likely, std::map<int64_t, Trial> &tried) {
  constexpr int64_t ShortestUseful = 256;
  int64_t step = redeploy.furthestStep(dial, from, Verdict::Fits, tried);
  Settings turned = from;
  bool isUseless = step > 0 && step < likely && dial.name == LengthDim &&
                   dial.turn(turned, step) < ShortestUseful;
  return isUseless ? 0 : step;
}

static DialAnswer solveDial(Redeployer &redeploy, const Dial &dial, const Settings &given,
                            bool hasCeiling) {
  std::map<int64_t, Trial> tried;
  auto valueAt = [&](int64_t step) -> std::optional<int64_t> {
    Settings turned = given;
    return step > 0 ? std::optional(dial.turn(turned, step)) : std::nullopt;
  };
  int64_t expected = redeploy.furthestStep(dial, given, Verdict::Likely, tried);
  int64_t safe = hasCeiling && expected > 0 ? safeStep(redeploy, dial, given, expected, tried) : 0;
  int64_t possible = redeploy.furthestStep(dial, given, Verdict::Unlikely, tried);
  int64_t best = safe > 0 ? safe : expected;
  return {.name = dial.name,
          .option = dial.option,
          .label = dial.label,
          .safe = valueAt(safe),
          .expected = valueAt(expected),
          .possible = valueAt(possible),
          .limit = expected == dial.steps ? dial.limit : "",
          .expectedBytes = tried[best].expectedBytes(),
          .command = tried[best].command};
}

std::vector<DialAnswer> solveDials(const Program &program, const Analysis &analysis,
                                   StringRef only) {
  Redeployer redeploy(program, analysis);
  std::vector<DialAnswer> answers;
  for (const Dial &dial : dialsOf(analysis))
    if (only.empty() || isCalled(dial, only))
      answers.push_back(solveDial(redeploy, dial, analysis.settings, analysis.doubtsOfPass == 0));
  return answers;
}

namespace {

class ServingDoctor {
public:
  ServingDoctor(const Program &program, const Analysis &analysis)
      : analysis(analysis), redeploy(program, analysis), given(analysis.settings),
        savings(engineOf(given).savings(analysis.module(), given, *analysis.deployment)) {}

  std::vector<Remedy> run() && {
    std::vector<Dial> dials = dialsOf(analysis);
    for (const Dial &dial : dials)
      if (dial.name == LengthDim)
        turnBack(dial, given, "");
    bool hasSingle = false;
    for (const Saving &saving : savings)
      hasSingle |= offer(applied({&saving}), saving.cost);
    if (!hasSingle)
      combine();
    for (const Dial &dial : dials)
      if (dial.name != LengthDim)
        turnBack(dial, given, "");
    // What needs no other weights comes first.
    std::ranges::stable_partition(found, &Remedy::isCommand);
    return std::move(found);
  }

private:
  using Savings = SmallVector<const Saving *>;

  Settings applied(const Savings &chosen) const {
    Settings settings = given;
    for (const Saving *saving : chosen)
      saving->apply(settings);
    return settings;
  }

  bool works(const Savings &chosen) {
    return redeploy(applied(chosen)).verdict() <= Verdict::Likely;
  }

  /// The mildest savings that are enough together, less those that the rest can do without.
  void combine() {
    Savings chosen;
    for (const Saving &saving : savings) {
      chosen.push_back(&saving);
      if (redeploy(applied(chosen)).expectedBytes() == 0)
        chosen.pop_back();
      else if (chosen.size() > 1 && works(chosen))
        break;
    }
    if (chosen.size() < 2 || !works(chosen))
      return combineWithLength(chosen);
    for (size_t index = chosen.size() - 1; index-- > 0;) {
      Savings fewer = chosen;
      fewer.erase(fewer.begin() + index);
      if (works(fewer))
        chosen = fewer;
    }
    offer(applied(chosen), joinMapped(chosen, [](const Saving *each) { return each->cost; }, "; "));
  }

  /// Where neither a shorter length nor a saving will do alone.
  void combineWithLength(const Savings &usable) {
    for (const Saving *saving : found.empty() ? usable : Savings()) {
      Settings saved = applied({saving});
      for (const Dial &dial : dialsUnder(saved, analysis))
        if (dial.name == LengthDim && turnBack(dial, saved, saving->cost + "; "))
          return;
    }
  }

  bool turnBack(const Dial &dial, const Settings &from, const std::string &otherCosts) {
    std::map<int64_t, Trial> tried;
    int64_t step = redeploy.furthestStep(dial, from, Verdict::Likely, tried);
    if (step == 0)
      return false;
    if (int64_t safe = safeStep(redeploy, dial, from, step, tried); safe > 0)
      step = safe;
    Settings turned = from;
    int64_t value = dial.turn(turned, step);
    return offer(turned, fmt::format("{}{}: {}", otherCosts, dial.label, value));
  }

  bool offer(const Settings &changed, std::string cost) {
    Trial trial = redeploy(changed);
    if (trial.verdict() > Verdict::Likely)
      return false;
    Remedy remedy{.cost = std::move(cost),
                  .verdict = trial.verdict(),
                  .expectedBytes = trial.expectedBytes()};
    for (StringRef name : {"engine", "quantize", "dtype", "parallel", "batch", "seq"})
      remedy.record(name, given, changed);
    remedy.command = std::move(trial.command);
    if (llvm::none_of(found, [&](const Remedy &each) { return each.flags == remedy.flags; }))
      found.push_back(std::move(remedy));
    return true;
  }

  const Analysis &analysis;
  Redeployer redeploy;
  const Settings &given;
  std::vector<Saving> savings;
  std::vector<Remedy> found;
};

} // namespace

std::vector<Remedy> findServingRemedies(const Program &program, const Analysis &analysis) {
  return ServingDoctor(program, analysis).run();
}

} // namespace willfit
