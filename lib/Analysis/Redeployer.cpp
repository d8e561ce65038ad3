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

std::vector<Dial> Redeployer::dials(const Settings &asked) const {
  return engineOf(asked).dials(original.module(), asked, *original.deployment);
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
  int64_t good = 0;
  int64_t bad = dial.steps;
  while (bad - good > 1) {
    int64_t middle = good + ((bad - good) / 2);
    if (holds(middle))
      good = middle;
    else if (good == 0 && !holds(1))
      return 0;
    else
      bad = middle;
  }
  return good;
}

} // namespace willfit
