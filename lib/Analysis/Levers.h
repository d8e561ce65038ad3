// What people change to save memory, as far as each applies to one scenario.
#pragma once

#include "Analysis/Analysis.h"
#include "Recipe/Edits.h"

namespace willfit {

struct Change {
  /// The settings and dims that `apply` may set.
  std::vector<StringRef> names;
  std::string cost;
  std::function<void(Settings &)> apply;
  /// In place of `names` and `apply`: the recipe is edited so, and read again.
  std::vector<recipe::KeyChange> keys = {};

  /// What it can alter. The less that is, the more an analysis without it tells.
  enum class Reach : uint8_t {
    Anything,
    /// Anything too, but it is the step of an approach, to which other changes are added.
    Approach,
    /// The batch and the dims.
    Sizes,
    /// What happens to the gradients.
    Update,
  } reach = Reach::Anything;
};

struct Lever {
  /// From the mildest to the strongest.
  std::vector<Change> steps;
  /// Two levers that name the same part of the run exclude each other.
  StringRef part = {};
  /// No weight is wider than this after it.
  int weightBits = INT_MAX;
  /// Nor is any number in the optimizer's state; 0 if it may take some of the state away.
  int stateBits = INT_MAX;
  bool mayCostMemory = false;
  /// Its milder steps are worth offering only when it is the whole remedy.
  bool isWholeInCompany = false;
};

constexpr int FewestWeightBits = 4;
constexpr StringRef CompilingCost = "torch.compile, which takes time to start";
constexpr StringRef OptimizerPart = "optimizer";

struct Levers {
  /// Other ways to hold the model, as LoRA and quantization are. The first leaves it as it is.
  std::vector<Lever> approaches;
  /// The least intrusive first.
  std::vector<Lever> savings;

  void addApproach(Lever approach) {
    approach.steps.back().reach = Change::Reach::Approach;
    approach.stateBits = 0;
    approaches.push_back(std::move(approach));
  }
};

/// Values that are calls are lowered into the workspace, so that each is what its text says.
Levers findLevers(Workspace &workspace, const Analysis &analysis);
/// What the recipe that `given` follows offers, and these two levers in its keys.
Levers findRecipeLevers(Workspace &workspace, const Settings &given, Lever batch, Lever length);

} // namespace willfit
