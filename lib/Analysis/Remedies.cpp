// For each approach (the model as it is, with LoRA, quantized) this finds the fewest levers that
// make the scenario fit. Sets are tried by size, with each lever at its strongest, and a set that
// works is then eased as far as it allows. Each try is an analysis, so the search first rules out
// what it can: approaches whose weights alone are too large, those that fail with every lever
// pulled, and sets without a lever that the others together cannot replace.
#include "Analysis/Remedies.h"

#include "Analysis/Levers.h"
#include "Analysis/Redeployer.h"
#include "Analysis/ServingFit.h"
#include "IR/Structure.h"
#include "Recipe/Follow.h"
#include "Scenario/SettingKind.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/ADT/bit.h>
#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

using Changes = std::vector<const Change *>;
/// A bit for each of `Levers::savings`.
using LeverSet = unsigned;

class Doctor {
public:
  Doctor(Workspace &workspace, const Analysis &analysis)
      : workspace(workspace), analysis(analysis), redeploy(workspace.program, analysis) {}

  std::vector<Remedy> run() && {
    if (analysis.deployment)
      found = findServingRemedies(workspace.program, analysis);
    else if (weightBytesIn(FewestWeightBits) <= capacity())
      levers = findLevers(workspace, analysis);
    bool hasSingle = false;
    for (const Lever &approach : levers.approaches) {
      // Where one small change will do, a new approach is worth offering only if it is enough.
      int size = search(approach, hasSingle ? 0 : std::ssize(levers.savings));
      hasSingle |= approach.steps.empty() && size == 1;
    }
    addLargerCard();
    return std::move(found);
  }

private:
  /// Gives the size of the sets that it found, or -1.
  int search(const Lever &approach, int64_t mostLevers) {
    constexpr size_t MostCombinations = 3;
    LeverSet all = usableWith(approach);
    if (areWeightsTooLarge(approach, all))
      return -1;
    LeverSet needed = 0;
    for (int size = approach.steps.empty() ? 1 : 0; size <= mostLevers; ++size) {
      if (size == 1 && !mayWork(approach, all))
        break;
      for (size_t index : size == 2 ? membersOf(all) : SmallVector<size_t>())
        needed |= mayWork(approach, all & ~(1U << index)) ? 0 : 1U << index;
      size_t count = 0;
      for (LeverSet set = 0; set <= all && (size < 2 || count < MostCombinations); ++set)
        if (llvm::popcount(set) == size && (set & all) == set && (set & needed) == needed &&
            isCompatible(set) && works(strongest(approach, set))) {
          found.push_back(tryOut(eased(approach, set)));
          ++count;
        }
      if (count > 0)
        return size;
    }
    return -1;
  }

  SmallVector<size_t> membersOf(LeverSet set) const {
    return llvm::filter_to_vector(llvm::seq(levers.savings.size()),
                                  [&](size_t index) { return (set >> index) & 1; });
  }

  static bool clash(const Lever &a, const Lever &b) { return !a.part.empty() && a.part == b.part; }

  LeverSet usableWith(const Lever &approach) const {
    LeverSet set = 0;
    for (auto [index, lever] : llvm::enumerate(levers.savings))
      set |= clash(approach, lever) ? 0 : 1U << index;
    return set;
  }

  /// The first two of its levers that exclude each other.
  std::optional<std::pair<LeverSet, LeverSet>> findClash(LeverSet set) const {
    for (size_t index : membersOf(set))
      for (size_t later : membersOf(set))
        if (later > index && clash(levers.savings[index], levers.savings[later]))
          return std::pair(1U << index, 1U << later);
    return std::nullopt;
  }

  bool isCompatible(LeverSet set) const { return !findClash(set); }

  int64_t capacity() const {
    std::optional<DeviceFit> fit = judge(analysis);
    return fit ? fit->capacityBytes : 0;
  }

  int64_t residentBytes(Role role) const {
    int64_t bytes = 0;
    for (StorageId id : analysis.worst().memory.liveAfterForward)
      if (const Storage &storage = analysis.worst().graph().storages[id]; storage.role == role)
        bytes += storage.bytes.value();
    return bytes;
  }

  /// No less than this, if no weight had more than `bits`.
  int64_t weightBytesIn(int bits) const {
    int present = info(analysis.mainDType()).bits;
    return residentBytes(Role::Parameter) / present * std::min(bits, present);
  }

  bool areWeightsTooLarge(const Lever &approach, LeverSet set) const {
    int least = approach.weightBits;
    for (size_t index : membersOf(set))
      least = std::min(least, levers.savings[index].weightBits);
    return weightBytesIn(least) > capacity();
  }

  /// Whether some of these levers could be enough.
  bool mayWork(const Lever &approach, LeverSet set) {
    if (auto pair = findClash(set))
      return mayWork(approach, set & ~pair->first) || mayWork(approach, set & ~pair->second);
    LeverSet harmless = set;
    for (size_t index : membersOf(set))
      harmless &= levers.savings[index].mayCostMemory ? ~(1U << index) : ~0U;
    // Levers that the model refuses say nothing of the others.
    auto isHopeful = [&](LeverSet each) {
      Changes changes = strongest(approach, each);
      return works(changes) || tryOut(changes).expectedBytes == 0;
    };
    return isHopeful(harmless) || isHopeful(set);
  }

  Changes strongest(const Lever &approach, LeverSet set) const {
    Changes changes;
    if (!approach.steps.empty())
      changes.push_back(&approach.steps.back());
    for (size_t index : membersOf(set))
      changes.push_back(&levers.savings[index].steps.back());
    return changes;
  }

  /// The most intrusive lever is eased first.
  Changes eased(const Lever &approach, LeverSet set) {
    Changes changes = strongest(approach, set);
    SmallVector<size_t> members = membersOf(set);
    size_t position = changes.size();
    for (size_t index : llvm::reverse(members)) {
      const Lever &lever = levers.savings[index];
      const Change *&chosen = changes[--position];
      if (lever.isWholeInCompany && changes.size() > 1)
        continue;
      auto verdictAt = [&](const Change &step) {
        chosen = &step;
        return tryOut(changes).verdict;
      };
      const Change *mildest =
          llvm::partition_point(ArrayRef(lever.steps).drop_back(), [&](const Change &step) {
            return verdictAt(step) > Verdict::Likely;
          });
      // To be safe is worth one more step.
      bool goesOn = mildest != &lever.steps.back() && verdictAt(*mildest) == Verdict::Likely &&
                    verdictAt(mildest[1]) == Verdict::Fits;
      chosen = goesOn ? mildest + 1 : mildest;
    }
    return changes;
  }

  bool works(const Changes &changes) { return tryOut(changes).verdict <= Verdict::Likely; }

  /// Its `expectedBytes` are 0 if the model does not work so.
  const Remedy &tryOut(const Changes &changes) {
    auto [entry, isNew] = tried.try_emplace(changes);
    Remedy &remedy = entry->second;
    if (!isNew)
      return remedy;
    std::optional<Settings> edited = editRecipe(changes, remedy);
    if (!edited)
      return remedy;
    Settings &settings = *edited;
    for (const Change *change : changes) {
      remedy.cost += (remedy.cost.empty() ? "" : "; ") + change->cost;
      if (!change->apply)
        continue;
      const Settings before = settings;
      change->apply(settings);
      for (StringRef name : change->names)
        remedy.record(name, before, settings);
      remedy.keys.clear();
      remedy.edits.clear();
    }
    if (std::optional<DeviceFit> fit = judgeAnew(settings)) {
      remedy.verdict = fit->verdict;
      remedy.expectedBytes = fit->expectedBytes;
    }
    return remedy;
  }

  /// The settings after the changes that are a recipe's keys; nothing if it refuses them.
  std::optional<Settings> editRecipe(const Changes &changes, Remedy &remedy) {
    const Settings &given = analysis.settings;
    std::vector<recipe::KeyChange> keys;
    for (const Change *change : changes)
      for (const recipe::KeyChange &key : change->keys)
        if (std::string text = key.str(); !llvm::is_contained(remedy.keys, text)) {
          keys.push_back(key);
          remedy.keys.push_back(std::move(text));
        }
    if (keys.empty())
      return given;
    remedy.edits = given.followed->editsFor(keys);
    std::optional<Settings> after = given.followed->settingsAfter(workspace, remedy.edits);
    if (!after)
      return std::nullopt;
    for (const SettingKind &kind : settingKinds())
      if (kind.type.json)
        remedy.record(kind.name, given, *after);
    remedy.record(LengthDim, given, *after);
    return after;
  }

  std::optional<DeviceFit> judgeAnew(const Settings &settings) {
    if (analysis.deployment)
      return redeploy(settings).fit;
    Diagnostics ignored;
    std::unique_ptr<Analysis> other = analyze(workspace.program, settings, ignored);
    return other->isComplete ? judge(*other) : std::nullopt;
  }

  /// The smallest that will do. The need depends on the capability, as FP8 does on staying packed.
  void addLargerCard() {
    constexpr int Ampere = 80;
    const Settings &given = analysis.settings;
    if (!given.device || given.budget)
      return;
    int64_t state =
        residentBytes(Role::OptimizerState) +
        (given.quantize ? weightBytesIn(FewestWeightBits) : residentBytes(Role::Parameter));
    std::vector<Device> cards = workspace.devices.all();
    if (workspace.devices.amend)
      llvm::for_each(cards, workspace.devices.amend);
    llvm::erase_if(cards, [&](const Device &card) {
      return card.capacityBytes <= std::max(given.device->capacityBytes, state) ||
             (card.capability > 0 && card.capability < std::min(given.device->capability, Ampere));
    });
    llvm::stable_sort(
        cards, [](const Device &a, const Device &b) { return a.capacityBytes < b.capacityBytes; });
    Settings settings = given;
    // By capability, of the cards tried so far.
    std::map<int, int64_t> floors;
    if (std::optional<DeviceFit> fit = judge(analysis))
      floors[given.device->capability] = fit->lowerBytes;
    for (const Device &card : cards) {
      if (floors[card.capability] > card.capacityBytes)
        continue;
      settings.device = card;
      std::optional<DeviceFit> fit = judgeAnew(settings);
      floors[card.capability] = fit ? fit->lowerBytes : INT64_MAX;
      if (fit && fit->verdict <= Verdict::Likely) {
        found.push_back({.cost = "a card of " + formatBytes(card.capacityBytes),
                         .verdict = fit->verdict,
                         .expectedBytes = fit->expectedBytes});
        found.back().record("device", given, settings);
        return;
      }
    }
  }

  Workspace &workspace;
  const Analysis &analysis;
  /// For a served scenario, so that the engine lowers the model once for all the cards.
  Redeployer redeploy;
  Levers levers;
  std::map<Changes, Remedy> tried;
  std::vector<Remedy> found;
};

} // namespace

std::vector<Remedy> findRemedies(Workspace &workspace, const Analysis &analysis) {
  return Doctor(workspace, analysis).run();
}

void noteRecipeRemedies(Workspace &workspace, const Analysis &analysis) {
  std::optional<DeviceFit> fit = judge(analysis);
  if (!analysis.settings.followed || !fit || fit->verdict <= Verdict::Likely)
    return;
  std::vector<Remedy> remedies = findRemedies(workspace, analysis);
  llvm::erase_if(remedies, [](const Remedy &remedy) { return remedy.edits.empty(); });
  workspace.diagnostics.edit([&](Diagnostic &verdict) {
    if (verdict.range != analysis.settings.range ||
        !llvm::is_contained({Diag::OverBudget, Diag::OutOfMemory}, verdict.id))
      return;
    for (const Remedy &remedy : remedies)
      verdict.notes.push_back(
          {verdict.range,
           fmt::format("with {}: {}, at {}; {}",
                       alternatives(llvm::to_vector_of<StringRef>(remedy.keys), "and"),
                       nameOf(remedy.verdict), formatBytes(remedy.expectedBytes), remedy.cost),
           remedy.edits, /*isAlternative=*/&remedy != &remedies.front()});
  });
}

} // namespace willfit
