#include "Scenario/Records/Records.h"

namespace willfit {

static void readGrpo(const Arguments &a, ObjectiveSettings &objective) {
  constexpr int64_t Most = 1 << 24;
  objective.generations = countIn(a, "generations", Most);
  if (objective.generations < 2)
    a.reject("generations", "as in TRL, `generations` must be at least 2");
  objective.completion = countIn(a, "completion", Most);
  objective.iterations = countIn(a, "iterations", Most);
  if (a.has("steps_per_generation"))
    objective.stepsPerGeneration = countIn(a, "steps_per_generation", Most);
  if (a.real("beta") < 0)
    a.reject("beta", "`beta` cannot be negative");
  objective.usesReference = a.real("beta") > 0;
  if (a.has("vllm"))
    objective.vllm = a.string("vllm") == "server" ? ObjectiveSettings::Vllm::Server
                                                  : ObjectiveSettings::Vllm::Colocated;
  objective.vllmMemory = a.probability("vllm_memory");
}

ObjectiveSettings readObjective(const SettingValue &given) {
  using enum ObjectiveSettings::Kind;
  ObjectiveSettings objective{.range = given.range};
  const Record *record = given.value.shared<Record>();
  if (!record) {
    objective.kind = static_cast<ObjectiveSettings::Kind>(given.choice(ObjectiveNames));
    objective.text = objective.name().str();
    objective.usesReference = objective.kind == Dpo || objective.kind == Kto;
    return objective;
  }
  const Arguments &a = requireRecord(given.value, given.name, ObjectiveCalls, "DPO()");
  objective.text = a.str();
  objective.kind = static_cast<ObjectiveSettings::Kind>(
      llvm::find(ObjectiveNames, record->name().lower()) - ObjectiveNames.begin());
  if (objective.kind == Grpo)
    readGrpo(a, objective);
  else
    objective.usesReference =
        (objective.kind == Kto || a.flag("reference")) && !a.flag("precompute");
  objective.estimatesKl = a.flag("kl") || objective.kind != Kto;
  return objective;
}

} // namespace willfit
