// The levers of a run that a recipe describes: those that its framework has keys for.
#include "Analysis/Levers.h"

#include "IR/Structure.h"
#include "Recipe/Follow.h"

namespace willfit {

static Lever leverOf(recipe::Saving saving, std::vector<recipe::KeyChange> keys) {
  auto described = [&](StringRef cost, Lever lever = {}) {
    lever.steps.push_back({.cost = cost.str(), .keys = std::move(keys)});
    // A framework may make more of a key than its name says.
    lever.stateBits = 0;
    return lever;
  };
  switch (saving) {
  case recipe::Saving::SmallerEvaluation:
    return described("evaluation in smaller batches");
  case recipe::Saving::FusedLoss:
    return described("a fused loss, which holds fewer logits");
  case recipe::Saving::FlashAttention:
    return described("the flash-attn package, which needs no mask", {.mayCostMemory = true});
  case recipe::Saving::HalfPrecision:
    return described("half-precision arithmetic", {.weightBits = 16, .mayCostMemory = true});
  case recipe::Saving::FusedOptimizer:
    return described("an update with no temporaries", {.part = OptimizerPart});
  case recipe::Saving::Compiling:
    return described(CompilingCost, {.mayCostMemory = true});
  case recipe::Saving::Checkpointing:
    return described("the forward pass is recomputed");
  case recipe::Saving::EightBitOptimizer:
    return described("Adam's state in 8 bits", {.part = OptimizerPart});
  case recipe::Saving::Offloading:
    return described("saved activations travel to host memory and back");
  case recipe::Saving::Lora:
    return described("LoRA: adapters train, and the model is frozen", {.weightBits = 16});
  case recipe::Saving::Qlora:
    return described("QLoRA: adapters train on a model in 4 bits",
                     {.weightBits = FewestWeightBits});
  }
  llvm_unreachable("each saving has a case");
}

/// Each step becomes keys, unless a flag overrides one of them or the framework has none.
static Lever inKeys(Lever lever, const Settings &given) {
  const recipe::Reading &run = given.followed->run;
  for (Change &step : lever.steps) {
    Settings after = given;
    step.apply(after);
    std::vector<recipe::KeyChange> keys;
    bool isWhole = true;
    auto write = [&](StringRef name, const recipe::Key &key, int64_t old, int64_t value) {
      if (value == old)
        return;
      isWhole &= !run.isGiven(name) && !key.path.empty();
      keys.push_back({key.path, value});
    };
    auto lengthIn = [](const Settings &settings) {
      auto length = settings.dims.find(LengthDim);
      return length == settings.dims.end() ? 0 : length->second;
    };
    write("batch", run.batchKey, given.batch, after.batch);
    write("accumulate", run.accumulateKey, given.accumulate, after.accumulate);
    write(LengthDim, run.lengthKey, lengthIn(given), lengthIn(after));
    if (isWhole)
      step = {.cost = step.cost, .keys = std::move(keys)};
  }
  return lever;
}

Levers findRecipeLevers(Workspace &workspace, const Settings &given, Lever batch, Lever length) {
  const FollowedRecipe &followed = *given.followed;
  Levers levers;
  levers.approaches.emplace_back();
  auto addSizes = [&](Lever &lever) {
    if (!lever.steps.empty())
      levers.savings.push_back(inKeys(std::exchange(lever, {}), given));
  };
  for (const auto &[saving, keys] : followed.run.offers) {
    if (saving > recipe::Saving::SmallerEvaluation)
      addSizes(batch);
    // The framework may refuse the key beside the recipe's others.
    if (!followed.settingsAfter(workspace, followed.editsFor(keys)))
      continue;
    if (saving >= recipe::Saving::Lora)
      levers.addApproach(leverOf(saving, keys));
    else
      levers.savings.push_back(leverOf(saving, keys));
  }
  addSizes(batch);
  addSizes(length);
  return levers;
}

} // namespace willfit
