// Fuses steps that share data, best pair first, round after round. From scheduler.py and
// choices.py.
//
// Inductor keeps every node's ancestors, which is quadratic. Here each group has a position, which
// is never before that of one that it needs, so a search for a path between two stays between them.
#include "Runtime/Compile/Inductor/FusionRules.h"

#include <llvm/ADT/DenseSet.h>

namespace willfit::inductor {
namespace {

// From config.py.
constexpr size_t MostRounds = 10;
constexpr size_t MostFused = 64;
constexpr size_t MostPartners = 64;
constexpr int64_t LeastSharedBytes = 10;
constexpr int64_t FarthestSideBySide = 64;

struct Candidate {
  uint32_t a;
  uint32_t b;
  Joining joining;
  int64_t score;
  int64_t distance;
};

int64_t distanceBetween(const Group &a, const Group &b) {
  return std::max(std::abs(int64_t{a.first} - b.last), std::abs(int64_t{b.first} - a.last));
}

int64_t sharedBytes(const Group &a, const Group &b) {
  int64_t bytes = 0;
  const auto *other = b.touched.begin();
  for (const Dependency *each : a.touched) {
    while (other != b.touched.end() && (*other)->key < each->key)
      ++other;
    if (other != b.touched.end() && (*other)->key == each->key)
      bytes += each->bytes;
  }
  return bytes;
}

class Fuser {
public:
  explicit Fuser(Scheduler &scheduler)
      : scheduler(scheduler), lowered(scheduler.lowered), groups(scheduler.groups),
        positions(groups.size()), visits(groups.size()), versions(scheduler.order),
        nextVersion(groups.size()) {}

  void run() {
    for (size_t round = 0; round < MostRounds && fuseOnce(); ++round) {
    }
    if (scheduler.source.isCuda) {
      mayReorder = true;
      refused.clear();
      fuseOnce();
    }
  }

private:
  bool fuseOnce() {
    for (auto [position, index] : llvm::enumerate(scheduler.order))
      positions[index] = position;
    bool hasFused = false;
    for (const Candidate &candidate : findCandidates()) {
      // A group is first made for one step, which says where it has gone since.
      uint32_t a = scheduler.tasks[founders[candidate.a]].group;
      uint32_t b = scheduler.tasks[founders[candidate.b]].group;
      if (Joining joining = consider(a, b).joining; joining != Joining::None) {
        merge(a, b, joining);
        hasFused = true;
      }
    }
    llvm::erase_if(scheduler.order, [&](uint32_t index) { return groups[index].steps.empty(); });
    llvm::sort(scheduler.order,
               [&](uint32_t a, uint32_t b) { return groups[a].first < groups[b].first; });
    scheduler.order = postOrder(scheduler.order, groups.size(),
                                [&](uint32_t index, auto &before) { addWriters(index, before); });
    return hasFused;
  }

  std::vector<Candidate> findCandidates() {
    founders.resize(groups.size());
    IdVector<BufferId, SmallVector<uint32_t, 4>> sharers(lowered.buffers.size());
    std::vector<BufferId> shared;
    auto share = [&](BufferId id, uint32_t index) {
      if (sharers[id].empty())
        shared.push_back(id);
      sharers[id].push_back(index);
    };
    for (uint32_t index : scheduler.order) {
      founders[index] = groups[index].steps.front();
      if (!groups[index].isFusable)
        continue;
      for (BufferId id : groups[index].needs)
        share(id, index);
      for (StepId step : groups[index].steps)
        share(lowered.steps[step].result, index);
    }
    std::vector<Candidate> found;
    llvm::DenseSet<std::pair<uint32_t, uint32_t>> seen;
    for (BufferId id : shared)
      for (ArrayRef<uint32_t> rest = sharers[id]; rest.size() > 1; rest = rest.drop_front())
        for (uint32_t other : rest.drop_front().take_front(MostPartners))
          if (!seen.contains({rest[0], other}))
            if (Candidate each = consider(rest[0], other); each.joining != Joining::None) {
              seen.insert({rest[0], other});
              found.push_back(each);
            }
    // Outer loops are shared only once nothing else can be fused.
    if (llvm::any_of(found, [](auto &each) { return each.joining == Joining::SameLoops; }))
      llvm::erase_if(found, [](auto &each) { return each.joining == Joining::OuterLoops; });
    llvm::stable_sort(found, [](const Candidate &a, const Candidate &b) {
      return std::pair(a.score, -a.distance) > std::pair(b.score, -b.distance);
    });
    return found;
  }

  Candidate consider(uint32_t a, uint32_t b) {
    Candidate candidate{a, b, Joining::None, 0, distanceBetween(groups[a], groups[b])};
    if (a == b || groups[a].steps.size() + groups[b].steps.size() > MostFused)
      return candidate;
    bool isVertical = feeds(a, b);
    if (int64_t count = std::max(sharedMatrix(scheduler, groups[a], groups[b]),
                                 sharedMatrix(scheduler, groups[b], groups[a]));
        count > 0 && !isVertical && !feeds(b, a) && !hasPathBetween(a, b))
      return {a, b, Joining::ColumnSums, count * 16, candidate.distance};
    if ((!isVertical && candidate.distance > FarthestSideBySide) ||
        refused.contains({versions[a], versions[b]}))
      return candidate;
    candidate.score = sharedBytes(groups[a], groups[b]);
    int64_t bytes = mayReorder && candidate.score < LeastSharedBytes
                        ? std::max(candidate.score, sharedAfterReordering(a, b))
                        : candidate.score;
    if (bytes >= (isVertical ? 1 : LeastSharedBytes) && !feeds(b, a) &&
        (!isVertical || readsAsWritten(a, b)))
      candidate.joining = scheduler.source.isCuda
                              ? joiningOnCuda(scheduler, groups[a], groups[b])
                              : joiningOnCpu(scheduler, groups[a], groups[b], isVertical);
    if (candidate.joining != Joining::None && (preventsReuse(a, b) || hasPathBetween(a, b)))
      candidate.joining = Joining::None;
    if (candidate.joining == Joining::None)
      refused.insert({versions[a], versions[b]});
    // A pair of one kind goes first, unless another shares over 16 times as much.
    candidate.score *= groups[a].isReduction == groups[b].isReduction ? 16 : 1;
    return candidate;
  }

  bool feeds(uint32_t a, uint32_t b) const {
    return llvm::any_of(groups[b].needs, [&](BufferId id) { return scheduler.groupOf(id) == a; });
  }

  /// Whether `b` reads each element of `a`'s just when it is written.
  bool readsAsWritten(uint32_t a, uint32_t b) const {
    return llvm::all_of(groups[b].touched, [&](const Dependency *read) {
      return scheduler.groupOf(read->buffer) != a || read->form == Dependency::Form::Weak ||
             (read->form == Dependency::Form::Direct &&
              read->places == scheduler.tasks[lowered.buffers[read->buffer].writer].write.places);
    });
  }

  /// `can_fusion_increase_peak_memory`: apart, one's input could have taken the other's place.
  bool preventsReuse(uint32_t a, uint32_t b) const {
    auto ownInputs = [&](uint32_t index) {
      SmallVector<std::pair<DType, int64_t>> kinds;
      for (BufferId id : groups[index].needs)
        if (const Buffer &buffer = lowered.buffers[id];
            buffer.writer && !buffer.isOutput && scheduler.users[id].size() == 1 &&
            !llvm::is_contained(kinds, std::pair(buffer.dtype, buffer.span())))
          kinds.emplace_back(buffer.dtype, buffer.span());
      return kinds;
    };
    auto others = ownInputs(b);
    int64_t elements = 0;
    for (auto kind : ownInputs(a))
      elements += llvm::is_contained(others, kind) ? kind.second : 0;
    return elements > 0 && elements > 32 * sharedBytes(groups[a], groups[b]);
  }

  /// `shared_data_after_reordering_loop`: the largest buffer that both cross, in any order.
  int64_t sharedAfterReordering(uint32_t a, uint32_t b) {
    Patterns &patterns = scheduler.source.patterns;
    auto isDirect = [](const Dependency *each) { return each->form == Dependency::Form::Direct; };
    std::array<const Dependency *, 2> best{};
    for (const Dependency *first : llvm::make_filter_range(groups[a].touched, isDirect))
      for (const Dependency *second : llvm::make_filter_range(groups[b].touched, isDirect))
        if (first->buffer == second->buffer && first->shift == second->shift &&
            (!best[0] || first->bytes > best[0]->bytes) &&
            patterns.sorted(patterns.trimmed(first->pattern)) ==
                patterns.sorted(patterns.trimmed(second->pattern)))
          best = {first, second};
    if (!best[0] || best[0]->places == best[1]->places)
      return best[0] ? best[0]->bytes : 0;
    if (!groups[a].isReduction)
      matchLoops(a, *best[0]->pattern, *best[1]->pattern);
    else if (!groups[b].isReduction)
      matchLoops(b, *best[1]->pattern, *best[0]->pattern);
    return sharedBytes(groups[a], groups[b]);
  }

  /// Orders a group's loops so that it crosses a buffer as `wanted` does, in place of `own`.
  void matchLoops(uint32_t index, const Pattern &own, const Pattern &wanted) {
    Group &group = groups[index];
    Dims loops = scheduler.tasks[group.steps[0]].loops.outer;
    if (own.reach() != countOf(loops) || llvm::any_of(group.steps, [&](StepId id) {
          return scheduler.tasks[id].loops.outer != loops;
        }))
      return;
    Dims ranks = own.strideHints(loops);
    for (int64_t &rank : ranks) {
      int64_t stride = rank;
      int64_t step = 1;
      for (const Digit &digit : wanted.digits) {
        if (digit.stride != 0 && stride >= digit.stride && stride < digit.stride * digit.size)
          rank = step * (stride / digit.stride);
        step *= digit.size;
      }
    }
    for (StepId id : group.steps)
      scheduler.permuteLoops(id, fillOrder(ranks), {});
    group.nests = {scheduler.tasks[group.steps[0]].loops};
    versions[index] = nextVersion++;
    scheduler.refresh(index);
  }

  void addWriters(uint32_t index, SmallVector<uint32_t> &into) const {
    for (BufferId id : groups[index].needs)
      if (std::optional<uint32_t> writer = scheduler.groupOf(id))
        into.push_back(*writer);
  }

  /// Whether `late` needs `early` by way of another group. If not, `between` has all that it needs
  /// from the position of `early` on.
  bool needsIndirectly(uint32_t late, uint32_t early) {
    SmallVector<uint32_t> pending;
    between.clear();
    ++visit;
    addWriters(late, pending);
    llvm::erase_if(pending, [&](uint32_t index) { return index == early; });
    while (!pending.empty()) {
      uint32_t index = pending.pop_back_val();
      if (index == early)
        return true;
      if (positions[index] >= positions[early] && std::exchange(visits[index], visit) != visit)
        addWriters(between.emplace_back(index), pending);
    }
    return false;
  }

  bool hasPathBetween(uint32_t a, uint32_t b) {
    return (positions[a] <= positions[b] && needsIndirectly(b, a)) ||
           (positions[b] <= positions[a] && needsIndirectly(a, b));
  }

  /// For the pair that was last found to have no path between them.
  void merge(uint32_t a, uint32_t b, Joining joining) {
    if (joining == Joining::ColumnSums && sharedMatrix(scheduler, groups[a], groups[b]) == 0)
      std::swap(a, b);
    positions[a] = std::min(positions[a], positions[b]);
    for (uint32_t index : between)
      positions[index] = std::min(positions[index], positions[a]);
    Group &kept = groups[a];
    Group &gone = groups[b];
    for (StepId id : gone.steps) {
      scheduler.tasks[id].group = a;
      scheduler.tasks[id].nest += joining == Joining::OuterLoops ? kept.nests.size() : 0;
    }
    if (joining == Joining::OuterLoops) {
      kept.sharedDepth = sharedDepth(kept, gone);
      kept.nests.append(gone.nests);
    } else if (!kept.isReduction &&
               (gone.isReduction || gone.nests[0].outer.size() > kept.nests[0].outer.size())) {
      kept.nests = gone.nests;
    }
    kept.columnSums += gone.columnSums;
    if (joining == Joining::ColumnSums)
      kept.columnSums +=
          llvm::count_if(gone.steps, [&](StepId id) { return !lowered.steps[id].reduced.empty(); });
    kept.steps.append(std::exchange(gone.steps, {}));
    kept.first = std::min(kept.first, gone.first);
    kept.last = std::max(kept.last, gone.last);
    kept.isReduction |= gone.isReduction;
    versions[a] = nextVersion++;
    scheduler.refresh(a);
  }

  Scheduler &scheduler;
  const Lowered &lowered;
  std::vector<Group> &groups;
  std::vector<StepId> founders;
  std::vector<uint32_t> positions;
  std::vector<uint32_t> visits;
  uint32_t visit = 0;
  std::vector<uint32_t> between;
  /// A pair that is refused stays so until one of the two changes.
  std::vector<uint32_t> versions;
  uint32_t nextVersion;
  llvm::DenseSet<std::pair<uint32_t, uint32_t>> refused;
  bool mayReorder = false;
};

} // namespace

void fuse(Scheduler &scheduler) { Fuser(scheduler).run(); }

} // namespace willfit::inductor
