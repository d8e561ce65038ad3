#include "Eval/Objectives.h"

#include "Support/Text.h"

namespace willfit {

using ObjectiveModels = std::array<StringRef, ObjectiveNames.size()>;

/// By trainer and then by objective. axolotl's preference trainers are TRL's.
constexpr auto LossModels = std::to_array<ObjectiveModels>({
    {"OwnLoss"},
    {"OwnLoss"},
    {"TrlSft", "TrlDpo", "TrlKto", "TrlOrpo", "TrlGrpo"},
    {"OwnLoss", "TrlDpo", "TrlKto", "TrlOrpo", "TrlGrpo"},
    {"OwnLoss", "LlamaFactoryPairs", "LlamaFactoryKto", "LlamaFactoryPairs"},
    {"OwnLoss", "TorchtuneDpo"},
});

void chooseObjective(Workspace &workspace, Settings &settings) {
  Trainer trainer = settings.effectiveTrainer();
  if (!settings.isTraining() || (trainer == Trainer::None && settings.evalBatch == 0))
    return;
  // torchtune compiles each block and the loss, and never the whole model.
  if (trainer == Trainer::Torchtune && settings.compile && settings.compile->layers.empty()) {
    settings.compile->layers = {{"blocks", settings.compile->range}};
    settings.compile->coversLoss = true;
  }
  ObjectiveSettings objective = settings.objective.value_or(ObjectiveSettings());
  const ObjectiveModels &models = LossModels[static_cast<size_t>(trainer)];
  StringRef model = models[static_cast<size_t>(objective.kind)];
  if (model.empty())
    throw Failure{
        .id = Diag::InvalidSetting,
        .message = fmt::format(
            "`trainer = {}` is not modelled for `{}`, only for {}",
            TrainerNames[static_cast<size_t>(trainer)], objective.name(),
            alternatives(
                ArrayRef(ObjectiveNames).take_front(llvm::find(models, "") - models.begin()),
                "and")),
        .hint = "`trainer = trl` has every objective",
        .range = objective.range};
  if (settings.loss && objective.kind != ObjectiveSettings::Kind::Sft)
    throw Failure{
        .id = Diag::InvalidSetting,
        .message = fmt::format("`{}` has a loss of its own, so leave `loss` out", objective.name()),
        .range = settings.loss->range};
  constexpr StringRef File = "trainers";
  settings.trainerLoss = &workspace.zooModel(File, model);
  if (objective.kind == ObjectiveSettings::Kind::Grpo)
    settings.trainerRollout = &workspace.zooModel(File, model.str() + "Rollout");
}

} // namespace willfit
