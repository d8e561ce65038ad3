// The allocations of the two sides are paired by size. What each side does between two pairs is
// then compared as a set, since the order of frees changes no total.
#include "Snapshot/Comparison.h"

#include "Snapshot/Alignment.h"

#include <set>

namespace willfit::snapshot {
namespace {

/// An allocation or a free, on either side.
struct Move {
  bool isFree;
  /// It may be missing on the other side.
  bool isScratch;
  int64_t bytes;
  /// The total once it has happened.
  int64_t total;
  /// A moment of the history, or an index into the predicted events.
  size_t at;
  /// Shared by an allocation and its free.
  size_t identity;
  StringRef phase = {};
};

/// A request that failed is recorded as the allocator rounded it, so sizes are compared that way.
int64_t granular(int64_t bytes) { return (bytes / 512) + (bytes % 512 != 0); }

struct Side {
  void add(const Move &move) {
    if (!move.isFree) {
      allocations.push_back(moves.size());
      sizes.push_back(granular(move.bytes));
    }
    moves.push_back(move);
  }
  /// Where an allocation is among the moves, or their end.
  size_t indexOf(size_t allocation) const {
    return allocation < allocations.size() ? allocations[allocation] : moves.size();
  }

  int64_t startBytes = 0;
  std::vector<Move> moves;
  std::vector<size_t> allocations;
  std::vector<int64_t> sizes;
};

/// Up to the last request that failed, which counts as made.
Side recordedSide(const Findings &findings) {
  const History &history = findings.history;
  Side side{history.events.front().requested};
  for (auto [moment, event] : llvm::enumerate(history.events)) {
    if (findings.shortage && findings.shortage->laterAllocations == 0 &&
        moment == findings.moment) {
      int64_t bytes = findings.shortage->refusal.bytes;
      side.add({false, false, bytes, event.requested + bytes, moment, SIZE_MAX});
      break;
    }
    if (event.kind != Event::Kind::Allocate && event.kind != Event::Kind::Free)
      continue;
    const Allocation &allocation = history.allocations[event.index];
    side.add({event.kind == Event::Kind::Free, allocation.purpose == Purpose::Workspace,
              allocation.requested, event.requested, moment, event.index});
  }
  return side;
}

Side predictedSide(const Rank &rank, size_t begin, size_t end) {
  const Graph &graph = rank.graph();
  int64_t total = 0;
  for (ValueId resident : graph.residents)
    total += graph.storageOf(resident).bytes.value();
  Side side{total};
  StringRef phase = phase::Forward;
  for (auto [index, event] : llvm::enumerate(ArrayRef(rank.events).take_front(end))) {
    if (event.kind == MemoryEvent::Kind::Mark) {
      if (StringRef next = graph.operations[event.operation].phase();
          !next.empty() && next != phase::Step)
        phase = next;
      continue;
    }
    int64_t bytes = graph.storages[event.storage].bytes.value();
    bool isFree = event.kind == MemoryEvent::Kind::Free;
    total += isFree ? -bytes : bytes;
    if (index < begin)
      side.startBytes = total;
    else if (bytes > 0)
      side.add({isFree, event.isScratch, bytes, total, index, event.storage.index, phase});
  }
  return side;
}

class Comparer {
public:
  Comparer(Comparison &result, const SourceManager &sources)
      : result(result), history(result.findings.history), rank(result.analysis.worst()),
        sources(sources), recorded(recordedSide(result.findings)) {}

  void run() {
    choose();
    result.predictedAllocations = predicted.sizes.size();
    if (alignment.begin == alignment.end)
      return;
    result.isFound = alignment.isConvincing();
    result.isCutShort = alignment.reached < predicted.sizes.size();
    result.reachedAllocations = alignment.reached;
    result.pairedAllocations = alignment.pairs.size();
    result.beginMoment = recorded.moves[recorded.indexOf(alignment.begin)].at;
    result.endMoment = recorded.moves[recorded.indexOf(alignment.end - 1)].at + 1;
    walk();
  }

private:
  void choose() {
    std::vector<size_t> hints;
    for (const Annotation &phase : history.phases)
      if (phase.name == nameOf(Purpose::Forward)) {
        auto isEarlier = [&](size_t move) { return recorded.moves[move].at < phase.begin; };
        auto first = llvm::partition_point(recorded.allocations, isEarlier);
        if (first != recorded.allocations.end())
          hints.push_back(first - recorded.allocations.begin());
      }
    bool wantsEnd = !recorded.moves.empty() && recorded.moves.back().identity == SIZE_MAX;
    predicted = predictedSide(rank, rank.memory.firstEvent, rank.events.size());
    alignment = findStep(predicted.sizes, recorded.sizes, hints, wantsEnd);
    Side opening = predictedSide(rank, 0, rank.memory.firstEvent);
    if (opening.sizes.empty())
      return;
    // Until the optimizer runs the two are alike, but for what is live from the start.
    Alignment other = findStep(opening.sizes, recorded.sizes, hints, wantsEnd);
    int64_t start = totalBefore(other.begin);
    bool isCloser = std::abs(start - opening.startBytes) < std::abs(start - predicted.startBytes);
    if (!isCloser && !other.isClose())
      return;
    bool isSameStep = other.begin == alignment.begin;
    if (isSameStep ? other.score() + isCloser > alignment.score()
                   : other.isConvincing() &&
                         (other.begin > alignment.begin || !alignment.isConvincing())) {
      result.isFirstStep =
          opening.sizes != predicted.sizes || opening.startBytes != predicted.startBytes;
      predicted = std::move(opening);
      alignment = std::move(other);
    }
  }

  int64_t totalBefore(size_t allocation) const {
    size_t index = recorded.indexOf(allocation);
    return index == 0 ? recorded.startBytes : recorded.moves[index - 1].total;
  }

  void walk() {
    // Frees before the first allocation belong to whatever came before the step.
    size_t p = predicted.indexOf(0);
    size_t r = recorded.indexOf(alignment.begin);
    result.peaks.push_back({"start", totalBefore(alignment.begin),
                            p == 0 ? predicted.startBytes : predicted.moves[p - 1].total});
    auto advance = [&](size_t untilP, size_t untilR, std::optional<size_t> pairedBefore) {
      ArrayRef<Move> expected = ArrayRef(predicted.moves).slice(p, untilP - p);
      ArrayRef<Move> seen = ArrayRef(recorded.moves).slice(r, untilR - r);
      StringRef phase = predicted.moves[std::min(p, predicted.moves.size() - 1)].phase;
      for (const Move &move : expected) {
        phase = move.phase;
        raise(phase, 0, move.isFree ? 0 : move.total);
      }
      for (const Move &move : seen)
        raise(phase, move.isFree ? 0 : move.total, 0);
      p = untilP;
      r = untilR;
      if (pairedBefore)
        compareGap(expected, seen, *pairedBefore, phase, p, r);
    };
    for (auto [paired, pair] : llvm::enumerate(alignment.pairs)) {
      advance(predicted.indexOf(pair.first), recorded.indexOf(pair.second), paired);
      const Move &expected = predicted.moves[p];
      result.predictedAt[recorded.moves[r].at] = {expected.total,
                                                  describePredicted(expected).place};
      advance(p + 1, r + 1, std::nullopt);
    }
    // And those after the last belong to whatever comes next. Where the run ends on a size that has
    // no partner, it is set against the next that was predicted.
    size_t endR = std::max(r, recorded.indexOf(alignment.end - 1) + 1);
    size_t reached = std::min(alignment.reached + (endR > r), predicted.sizes.size());
    advance(reached == 0 ? p : std::max(p, predicted.indexOf(reached - 1) + 1), endR,
            alignment.pairs.size());
    SideBySide peak{"peak", 0, 0};
    for (const SideBySide &each : result.peaks) {
      peak.recorded = std::max(peak.recorded, each.recorded);
      peak.predicted = std::max(peak.predicted, each.predicted);
    }
    result.peaks.push_back(peak);
  }

  void raise(StringRef phase, int64_t recordedBytes, int64_t predictedBytes) {
    auto found =
        llvm::find_if(result.peaks, [&](const SideBySide &each) { return each.key == phase; });
    SideBySide &peak = found != result.peaks.end()
                           ? *found
                           : result.peaks.emplace_back(SideBySide{phase.str(), 0, 0});
    peak.recorded = std::max(peak.recorded, recordedBytes);
    peak.predicted = std::max(peak.predicted, predictedBytes);
  }

  /// `nextP` and `nextR` are the moves that follow.
  void compareGap(ArrayRef<Move> expected, ArrayRef<Move> seen, size_t paired, StringRef phase,
                  size_t nextP, size_t nextR) {
    std::vector<const Move *> ours = withoutScratch(expected, predictedScratch, false);
    // What comes and goes between two pairs is a kernel's own, unless something else was expected.
    bool expectsNone = llvm::all_of(ours, std::mem_fn(&Move::isFree));
    std::vector<const Move *> theirs = withoutScratch(seen, recordedScratch, expectsNone);
    result.scratchAllocations = recordedScratch.size();
    std::vector<const Move *> onlyOurs = withoutFreesOf(ours, theirs);
    std::vector<const Move *> onlyTheirs = withoutFreesOf(theirs, ours);
    auto partAt = [&](int64_t least) -> std::optional<Parting> {
      const Move *one = firstOf(onlyTheirs, least);
      const Move *other = firstOf(onlyOurs, least);
      if (!one && !other)
        return std::nullopt;
      const Move &near = recorded.moves[std::min(nextR, recorded.moves.size() - 1)];
      Parting parting{paired, (one ? *one : near).at, other ? other->phase : phase};
      if (one)
        parting.recorded = describeRecorded(*one);
      else if (nextR < recorded.moves.size() && !near.isFree)
        parting.recordedNext = describeRecorded(near);
      if (other)
        parting.predicted = describePredicted(*other);
      else if (nextP < predicted.moves.size() && !predicted.moves[nextP].isFree)
        parting.predictedNext = describePredicted(predicted.moves[nextP]);
      return parting;
    };
    if (hasLarge)
      return;
    std::optional<Parting> large = partAt(rank.memory.peakBytes / 100);
    hasLarge = large.has_value();
    if (result.first)
      result.firstLarge = std::move(large);
    else
      result.first = large ? std::move(large) : partAt(0);
  }

  /// An allocation says more than the frees around it.
  static const Move *firstOf(ArrayRef<const Move *> moves, int64_t least) {
    for (bool isFree : {false, true})
      for (const Move *move : moves)
        if (move->isFree == isFree && move->bytes >= least)
          return move;
    return nullptr;
  }

  static std::vector<const Move *> withoutScratch(ArrayRef<Move> moves, std::set<size_t> &scratch,
                                                  bool takesShortLived) {
    std::set<size_t> freed;
    for (const Move &move : moves)
      if (move.isFree && takesShortLived)
        freed.insert(move.identity);
    std::vector<const Move *> kept;
    for (const Move &move : moves) {
      if (!move.isFree && (move.isScratch || freed.contains(move.identity)))
        scratch.insert(move.identity);
      if (!scratch.contains(move.identity))
        kept.push_back(&move);
    }
    return kept;
  }

  static std::vector<const Move *> withoutFreesOf(std::vector<const Move *> moves,
                                                  ArrayRef<const Move *> others) {
    std::map<int64_t, int64_t> counts;
    for (const Move *move : others)
      counts[granular(move->bytes)] += move->isFree;
    std::erase_if(moves, [&](const Move *move) {
      return move->isFree && counts[granular(move->bytes)]-- > 0;
    });
    return moves;
  }

  Difference describeRecorded(const Move &move) const {
    const Site &site =
        move.isFree ? *history.allocations[move.identity].site : *history.events[move.at].site;
    return {move.isFree, move.bytes, site.line ? site.line->place() : "", site.operation};
  }

  Difference describePredicted(const Move &move) const {
    const Storage &storage = rank.graph().storages[StorageId(move.identity)];
    StringRef layer = result.analysis.module().nameOf(storage.call);
    return {move.isFree, move.bytes,
            storage.range ? sources.describe(sources.originOf(storage.range)) : "",
            fmt::format("{}{}{}", storage.name, layer.empty() ? "" : " in ", layer)};
  }

  Comparison &result;
  const History &history;
  const Rank &rank;
  const SourceManager &sources;
  Side recorded;
  Side predicted;
  Alignment alignment;
  std::set<size_t> recordedScratch;
  std::set<size_t> predictedScratch;
  bool hasLarge = false;
};

} // namespace

Comparison::Comparison(const Findings &findings, const Analysis &analysis,
                       const SourceManager &sources)
    : findings(findings), analysis(analysis) {
  Comparer(*this, sources).run();
}

} // namespace willfit::snapshot
