#include "Analysis/Redeployer.h"

#include "Analysis/Serving.h"
#include "Serve/Commands/Command.h"

namespace willfit {

const Analysis &Redeployer::analysisOfPass(const Settings &asked, const Settings &pass) {
  if (isSamePass(*original.pass, pass))
    return original;
  for (const std::unique_ptr<Analysis> &other : others)
    if (isSamePass(*other->pass, pass))
      return *other;
  constexpr size_t MostKept = 4;
  Diagnostics ignored;
  others.resize(std::min(others.size(), MostKept - 1));
  return *others.emplace_front(analyze(program, asked, ignored));
}

Deployment Redeployer::deployOn(const Analysis &base, const Settings &asked, const Settings &pass) {
  if (&base != &original || asked.engine->name != original.settings.engine->name)
    return deploy(base.specialization->module, asked, pass);
  if (!rehearsal)
    rehearsal = engineOf(asked).rehearse(base.specialization->module);
  Deployment deployment = rehearsal(asked, pass);
  llvm::append_range(deployment.doubts, doubtsOfOtherArgs(*asked.engine));
  return deployment;
}

Trial Redeployer::operator()(const Settings &asked) try {
  Settings pass = passOf(asked);
  const Analysis &base = analysisOfPass(asked, pass);
  if (!base.isComplete)
    return {};
  Deployment deployment = deployOn(base, asked, pass);
  DeviceFit fit =
      judgeDeployment(deployment, asked, base.doubtsOfPass == 0 && deployment.doubts.empty());
  return {std::move(fit), commandWords(asked, deployment)};
} catch (const Failure &) {
  return {};
}

/// How far from one trial to the other the figure that decides `wanted` reaches the capacity.
static double shareThatFits(const Trial &good, const Trial &bad, Verdict wanted) {
  auto figure = wanted == Verdict::Fits     ? &DeviceFit::upperBytes
                : wanted == Verdict::Likely ? &DeviceFit::expectedBytes
                                            : &DeviceFit::lowerBytes;
  if (!bad.fit || (*bad.fit).*figure <= bad.fit->capacityBytes)
    return 0.5;
  int64_t start = (*good.fit).*figure;
  return static_cast<double>(good.fit->capacityBytes - start) /
         static_cast<double>((*bad.fit).*figure - start);
}

int64_t Redeployer::furthestStep(const Dial &dial, const Settings &from, Verdict wanted,
                                 std::map<int64_t, Trial> &tried) {
  auto holds = [&](int64_t step) {
    auto [entry, isNew] = tried.try_emplace(step);
    if (isNew) {
      Settings turned = from;
      dial.turn(turned, step);
      entry->second = (*this)(turned);
    }
    return entry->second.verdict() <= wanted;
  };
  // Few steps are layouts, some of which a model refuses, so none says anything of the others.
  constexpr int64_t MostToScan = 16;
  if (dial.steps <= MostToScan) {
    int64_t step = dial.steps;
    while (step > 0 && !holds(step))
      --step;
    return step;
  }
  if (holds(dial.steps))
    return dial.steps;
  if (!holds(1))
    return 0;
  int64_t good = 1;
  int64_t bad = dial.steps;
  // The need is nearly linear in the step. Where a guess gains little, the next is a bisection.
  for (int slowGuesses = 0; bad - good > 1;) {
    int64_t width = bad - good;
    double share = slowGuesses < 2 ? shareThatFits(tried[good], tried[bad], wanted) : 0.5;
    int64_t step =
        good +
        std::clamp<int64_t>(static_cast<int64_t>(share * static_cast<double>(width)), 1, width - 1);
    (holds(step) ? good : bad) = step;
    slowGuesses = slowGuesses < 2 && bad - good > width / 2 ? slowGuesses + 1 : 0;
  }
  return good;
}

} // namespace willfit
