#include "Analysis/LargerCard.h"

#include "Analysis/Floors.h"
#include "Analysis/Levers.h"
#include "Analysis/Redeployer.h"
#include "Support/Units.h"

namespace willfit {

/// On any card. Another may pack weights that this one does not, but none packs them further.
static int64_t leastModelState(const Analysis &analysis) {
  bool mayShrink =
      analysis.settings.quantize && (!analysis.module().hasQuantizedWeights || analysis.deployment);
  if (mayShrink)
    return weightBytesIn(analysis, FewestWeightBits) +
           residentBytes(analysis, Role::OptimizerState);
  // A step may drop some gradients before it makes others.
  return residentBytes(analysis, Role::Parameter) + residentBytes(analysis, Role::OptimizerState) +
         (analysis.settings.runsStep ? 0 : gradientBytes(analysis));
}

static std::optional<Outlook> outlookOfTrial(const Trial &trial) {
  if (!trial.fit)
    return std::nullopt;
  return Outlook{trial.fit->verdict, trial.fit->lowerBytes, trial.fit->expectedBytes};
}

static std::optional<Outlook> analyzeAnew(const Program &program, const Settings &settings) {
  Diagnostics ignored;
  std::unique_ptr<Analysis> analysis = analyze(program, settings, ignored);
  return analysis->isComplete ? std::optional(outlookOf(*analysis)) : std::nullopt;
}

// The need depends on the capability, as FP8 does on staying packed.
std::optional<Remedy> findLargerCard(const Workspace &workspace, const Analysis &analysis) {
  constexpr int Ampere = 80;
  const Settings &given = analysis.settings;
  if (!given.device || given.budget)
    return std::nullopt;
  int64_t state = leastModelState(analysis);
  std::vector<Device> cards = workspace.devices.all();
  if (workspace.devices.amend)
    llvm::for_each(cards, workspace.devices.amend);
  llvm::erase_if(cards, [&](const Device &card) {
    return card.capacityBytes <= std::max(given.device->capacityBytes, state) ||
           (card.capability > 0 && card.capability < std::min(given.device->capability, Ampere));
  });
  llvm::stable_sort(
      cards, [](const Device &a, const Device &b) { return a.capacityBytes < b.capacityBytes; });
  // For a served scenario, so that the engine lowers the model once for all the cards.
  Redeployer redeploy(workspace.program, analysis);
  Settings settings = given;
  // By capability, of the cards tried so far.
  std::map<int, int64_t> floors;
  if (std::optional<DeviceFit> fit = judge(analysis))
    floors[given.device->capability] = fit->lowerBytes;
  for (const Device &card : cards) {
    if (floors[card.capability] > card.capacityBytes)
      continue;
    settings.device = card;
    std::optional<Outlook> fit = analysis.deployment ? outlookOfTrial(redeploy(settings))
                                                     : analyzeAnew(workspace.program, settings);
    floors[card.capability] = fit ? fit->lowerBytes : INT64_MAX;
    if (fit && fit->verdict <= Verdict::Likely) {
      Remedy remedy{.cost = "a card of " + formatBytes(card.capacityBytes),
                    .verdict = fit->verdict,
                    .expectedBytes = fit->expectedBytes};
      remedy.record("device", given, settings);
      return remedy;
    }
  }
  return std::nullopt;
}

} // namespace willfit
