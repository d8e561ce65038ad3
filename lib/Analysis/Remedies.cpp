// For each approach (the model as it is, with LoRA, quantized) this finds the fewest levers that
// make the scenario fit. Sets are tried by size, with each lever at its strongest, and a set that
// works is then eased as far as it allows. A try may cost an analysis, so the search first rules
// out what it can: approaches whose weights and state are too large, those that fail with every
// lever pulled, and sets without a lever that the others together cannot replace.
#include "Analysis/Remedies.h"

#include "Analysis/LargerCard.h"
#include "Analysis/ServingFit.h"
#include "Analysis/Variants.h"
#include "IR/Structure.h"
#include "Recipe/Follow.h"
#include "Scenario/SettingKind.h"
#include "Support/Text.h"
#include "Support/Together.h"
#include "Support/Units.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/ADT/bit.h>
#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

/// A bit for each of `Levers::savings`.
using LeverSet = unsigned;

bool clash(const Lever &a, const Lever &b) { return !a.part.empty() && a.part == b.part; }

bool isModelStateTooLarge(const Analysis &analysis, const Lever &approach,
                          ArrayRef<Lever> savings) {
  int weightBits = approach.weightBits;
  int stateBits = approach.stateBits;
  for (const Lever &saving : savings)
    if (!clash(approach, saving)) {
      weightBits = std::min(weightBits, saving.weightBits);
      stateBits = std::min(stateBits, saving.stateBits);
    }
  return weightBytesIn(analysis, weightBits) + stateBytesIn(analysis, stateBits) >
         analysis.settings.capacity().bytes;
}

struct Attempt {
  Remedy remedy;
  /// The model or the recipe does not work so.
  bool isRefused = true;
};

/// The search for one approach.
class Doctor {
public:
  Doctor(Workspace &workspace, const Analysis &analysis, const Levers &levers,
         std::vector<Remedy> &found)
      : workspace(workspace), analysis(analysis), levers(levers), found(found),
        variants(workspace.program, analysis) {}

  /// Gives the size of the sets that it found, or -1.
  int search(const Lever &approach, int64_t mostLevers) {
    constexpr size_t MostCombinations = 3;
    LeverSet all = usableWith(approach);
    LeverSet needed = 0;
    for (int size = approach.steps.empty() ? 1 : 0; size <= mostLevers; ++size) {
      if (size == 1 && !worksByResizing(approach, all) && !mayWork(approach, all))
        break;
      for (size_t index : size == 2 ? membersOf(all) : SmallVector<size_t>())
        needed |= mayWork(approach, all & ~(1U << index)) ? 0 : 1U << index;
      size_t count = 0;
      for (LeverSet set = 0; set <= all && (size < 2 || count < MostCombinations); ++set)
        if (llvm::popcount(set) == size && (set & all) == set && (set & needed) == needed &&
            isCompatible(set) && works(strongest(approach, set))) {
          found.push_back(tryOut(eased(approach, set)).remedy);
          ++count;
        }
      if (count > 0)
        return size;
    }
    return -1;
  }

private:
  SmallVector<size_t> membersOf(LeverSet set) const {
    return llvm::filter_to_vector(llvm::seq(levers.savings.size()),
                                  [&](size_t index) { return (set >> index) & 1; });
  }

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

  /// Whether one lever is enough, of those that take no analysis to try.
  bool worksByResizing(const Lever &approach, LeverSet set) {
    return llvm::any_of(membersOf(set), [&](size_t index) {
      Changes changes = strongest(approach, 1U << index);
      return variants.isResizing(changes) && works(changes);
    });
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
      return works(changes) || tryOut(changes).isRefused;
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
        return tryOut(changes).remedy.verdict;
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

  bool works(const Changes &changes) { return tryOut(changes).remedy.verdict <= Verdict::Likely; }

  const Attempt &tryOut(const Changes &changes) {
    auto [entry, isNew] = tried.try_emplace(changes);
    Attempt &attempt = entry->second;
    Remedy &remedy = attempt.remedy;
    std::optional<Settings> edited = isNew ? editRecipe(changes, remedy) : std::nullopt;
    if (!edited)
      return attempt;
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
    if (std::optional<Outlook> outlook = variants.judgeChanged(settings, changes)) {
      attempt.isRefused = false;
      remedy.verdict = outlook->verdict;
      remedy.expectedBytes = outlook->expectedBytes;
    }
    return attempt;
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

  Workspace &workspace;
  const Analysis &analysis;
  const Levers &levers;
  std::vector<Remedy> &found;
  Variants variants;
  std::map<Changes, Attempt> tried;
};

} // namespace

/// Sizes are interned as they are worked out, so only one thread may compute with `analysis`. The
/// search for another approach reads only its settings. A recipe is read again into the workspace.
static std::vector<Remedy> searchApproaches(Workspace &workspace, const Analysis &analysis,
                                            Levers levers, bool usesThreads) {
  llvm::erase_if(levers.approaches, [&](const Lever &approach) {
    return isModelStateTooLarge(analysis, approach, levers.savings);
  });
  std::vector<std::vector<Remedy>> byApproach(levers.approaches.size());
  std::vector<std::function<void()>> tasks;
  int64_t mostLevers = std::ssize(levers.savings);
  auto search = [&](size_t index) {
    return Doctor(workspace, analysis, levers, byApproach[index])
        .search(levers.approaches[index], mostLevers);
  };
  for (size_t index = 0; index < levers.approaches.size(); ++index) {
    // Where one small change will do, a new approach is worth offering only if it is enough.
    if (levers.approaches[index].steps.empty())
      mostLevers = search(index) == 1 ? 0 : mostLevers;
    else
      tasks.emplace_back([&, index] { search(index); });
  }
  std::optional<Remedy> card;
  tasks.emplace_back([&] { card = findLargerCard(workspace, analysis); });
  if (usesThreads)
    runTogether(tasks);
  else
    for (const std::function<void()> &task : tasks)
      task();
  std::vector<Remedy> found;
  for (const std::vector<Remedy> &remedies : byApproach)
    llvm::append_range(found, remedies);
  if (card)
    found.push_back(*card);
  return found;
}

std::vector<Remedy> findRemedies(Workspace &workspace, const Analysis &analysis,
                                 function_ref<void()> alongside) {
  std::vector<Remedy> found;
  Levers levers;
  if (analysis.deployment)
    found = findServingRemedies(workspace.program, analysis);
  else if (weightBytesIn(analysis, FewestWeightBits) <= analysis.settings.capacity().bytes)
    levers = findLevers(workspace, analysis);
  bool usesThreads = alongside && !analysis.settings.followed;
  auto search = [&] {
    llvm::append_range(found,
                       searchApproaches(workspace, analysis, std::move(levers), usesThreads));
  };
  if (usesThreads) {
    runTogether({search, alongside});
    return found;
  }
  search();
  if (alongside)
    alongside();
  return found;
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
