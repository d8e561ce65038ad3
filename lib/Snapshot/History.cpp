// A trace is a ring buffer, and may have been switched on late, so its start is worked out from its
// end: a block that is freed or still there, and was never allocated, was live from the first.
//
// The trace has the size of each request but not of its block. That follows from the room after
// it, since the allocator splits a large block only if more than 1 MiB would be left.
#include "Snapshot/History.h"

#include "Support/Units.h"

#include <set>
#include <unordered_map>
#include <unordered_set>

namespace willfit::snapshot {
namespace {

class Rebuilder {
  using Action = Entry::Action;
  using Kind = Event::Kind;

public:
  Rebuilder(History &history, const Snapshot &snapshot)
      : history(history), gpu(snapshot.gpus.at(history.gpu)), noSite(&snapshot.sites.front()) {}

  void run() {
    followTrace();
    joinFinalBlocks();
    undoChanges();
    sizeBlocks();
    findPhases();
  }

private:
  void addEvent(Kind kind, size_t index, const Site *site) {
    history.events.push_back({kind, static_cast<uint32_t>(index), site});
  }

  /// The allocation at an address, which is from before the trace if the trace has none.
  size_t liveAt(int64_t address, int64_t requested) {
    auto [found, isNew] = live.try_emplace(address, history.allocations.size());
    if (isNew)
      history.allocations.push_back({.address = address, .requested = requested, .site = noSite});
    return found->second;
  }

  void allocate(int64_t address, int64_t requested, const Site *site, Purpose purpose) {
    size_t index = liveAt(address, requested);
    Allocation &made = history.allocations[index];
    made.site = site;
    made.purpose = purpose;
    made.born = history.events.size();
    addEvent(Kind::Allocate, index, site);
  }

  void release(int64_t address, int64_t requested, const Site *site) {
    size_t index = liveAt(address, requested);
    history.allocations[index].dies = history.events.size();
    addEvent(Kind::Free, index, site);
    live.erase(address);
    freed.insert(address);
  }

  /// Autograd's thread runs no Python, so where only Python's frames were kept it has none.
  Purpose purposeOf(const Entry &entry, bool isInOptimizer) const {
    Purpose purpose = entry.site->purpose;
    if (purpose == Purpose::Unknown && hasFrames)
      return Purpose::Backward;
    return isInOptimizer && (purpose == Purpose::Unknown || purpose == Purpose::Other)
               ? Purpose::Optimizer
               : purpose;
  }

  void follow(const Entry &entry, bool isInOptimizer) {
    switch (entry.action) {
    case Action::Allocate:
      if (live.contains(entry.address)) {
        ++history.mismatches;
        release(entry.address, 0, noSite);
      }
      ++history.allocationCount;
      return allocate(entry.address, entry.size, entry.site, purposeOf(entry, isInOptimizer));
    case Action::RequestFree: {
      size_t index = liveAt(entry.address, entry.size);
      history.allocations[index].dropped = history.events.size();
      return;
    }
    case Action::Free:
      return release(entry.address, entry.size, entry.site);
    case Action::OutOfMemory:
      history.refusals.push_back({history.events.size(), entry.size, entry.stream, entry.address,
                                  purposeOf(entry, isInOptimizer)});
      return addEvent(Kind::OutOfMemory, history.refusals.size() - 1, entry.site);
    default:
      bool grows = entry.action == Action::Reserve || entry.action == Action::Map;
      bool isPages = entry.action == Action::Map || entry.action == Action::Unmap;
      bool isSmall = isPages ? entry.size % (20 * MiB) != 0 : entry.size == 2 * MiB;
      history.reservationCount += grows;
      history.changes.push_back({entry.address, entry.size, entry.stream, isSmall, isPages});
      addEvent(grows ? Kind::Reserve : Kind::Release, history.changes.size() - 1, entry.site);
    }
  }

  void followTrace() {
    hasFrames = llvm::any_of(gpu.trace, [](const Entry &entry) {
      return entry.action == Action::Allocate && entry.site->line;
    });
    addEvent(Kind::Start, 0, noSite);
    std::vector<size_t> momentOfEntry;
    ArrayRef<Annotation> ahead = gpu.annotations;
    size_t optimizerEnd = 0;
    for (auto [index, entry] : llvm::enumerate(gpu.trace)) {
      for (; !ahead.empty() && ahead.front().begin <= index; ahead = ahead.drop_front())
        if (StringRef(ahead.front().name).starts_with("Optimizer.step#"))
          optimizerEnd = std::max(optimizerEnd, ahead.front().end);
      momentOfEntry.push_back(history.events.size());
      follow(entry, index < optimizerEnd);
    }
    momentOfEntry.push_back(history.events.size());
    for (const Annotation &each : gpu.annotations)
      if (momentOfEntry[each.begin] < momentOfEntry[each.end])
        history.annotations.push_back(
            {each.name, momentOfEntry[each.begin], momentOfEntry[each.end]});
  }

  void joinFinalBlocks() {
    for (const Block &block : gpu.blocks) {
      if (!live.contains(block.address) && freed.contains(block.address)) {
        ++history.mismatches;
        allocate(block.address, block.requested, block.site, block.site->purpose);
      }
      size_t index = liveAt(block.address, block.requested);
      Allocation &allocation = history.allocations[index];
      allocation.size = block.size;
      allocation.requested = std::min(allocation.requested, block.size);
      if (allocation.site == noSite && block.site != noSite) {
        allocation.site = block.site;
        allocation.purpose = block.site->purpose;
      }
      if (block.isAwaitingFree && allocation.dropped == SIZE_MAX)
        allocation.dropped = allocation.born;
    }
    for (size_t index : llvm::make_second_range(live))
      history.mismatches += history.allocations[index].size == 0;
  }

  void undoChanges() {
    Segments &segments = history.firstSegments;
    for (const Segment &segment : gpu.segments)
      segments.add(segment);
    for (const Event &event : llvm::reverse(history.events)) {
      if (event.kind == Kind::Release)
        segments.add(history.changes[event.index]);
      if (event.kind != Kind::Reserve)
        continue;
      // Only the final state says which pool a segment is in.
      Segment &change = history.changes[event.index];
      if (const Segment *later = segments.find(change.address)) {
        change.isSmall = later->isSmall;
        change.isPrivate = later->isPrivate;
      }
      segments.remove(change.address, change.size);
    }
  }

  void place(Allocation &allocation, const Segments &segments, const std::set<int64_t> &starts) {
    const Segment *segment = segments.find(allocation.address);
    allocation.stream = segment ? segment->stream : 0;
    allocation.isPrivate = segment && segment->isPrivate;
    if (allocation.size > 0)
      return;
    allocation.size = history.allocator.rounded(allocation.requested);
    if (!segment || segment->isSmall || segment->isExpandable)
      return;
    auto next = starts.upper_bound(allocation.address);
    int64_t room =
        std::min(segment->end(), next == starts.end() ? INT64_MAX : *next) - allocation.address;
    // One over `max_split_size_mb` is never split, and so takes its whole segment.
    int64_t mostLeft = allocation.size >= history.allocator.maxSplitBytes ? 1024 * MiB : MiB;
    if (room > allocation.size && room - allocation.size <= mostLeft)
      allocation.size = room;
  }

  void sizeBlocks() {
    Segments segments = history.firstSegments;
    std::set<int64_t> starts;
    Event totals;
    auto take = [&](Allocation &allocation) {
      place(allocation, segments, starts);
      starts.insert(allocation.address);
      totals.requested += allocation.requested;
      totals.allocated += allocation.size;
    };
    auto isEarly = [](const Allocation &each) { return each.born == 0; };
    for (const Allocation &allocation : llvm::make_filter_range(history.allocations, isEarly))
      starts.insert(allocation.address);
    llvm::for_each(llvm::make_filter_range(history.allocations, isEarly), take);
    for (auto [moment, event] : llvm::enumerate(history.events)) {
      if (event.kind == Kind::Allocate) {
        take(history.allocations[event.index]);
      } else if (event.kind == Kind::Free) {
        const Allocation &allocation = history.allocations[event.index];
        starts.erase(allocation.address);
        totals.requested -= allocation.requested;
        totals.allocated -= allocation.size;
      } else {
        history.apply(event, segments);
      }
      event.requested = totals.requested;
      event.allocated = totals.allocated;
      event.reserved = segments.bytes();
      if (event.allocated > history.events[history.peakMoment].allocated)
        history.peakMoment = moment;
      history.peakRequested = std::max(history.peakRequested, event.requested);
      history.peakReserved = std::max(history.peakReserved, event.reserved);
    }
  }

  void findPhases() {
    std::vector<Annotation> &phases = history.phases;
    size_t end = history.events.size();
    for (auto [moment, event] : llvm::enumerate(history.events)) {
      if (event.kind != Kind::Allocate)
        continue;
      Purpose purpose = history.allocations[event.index].purpose;
      bool isPhase =
          llvm::is_contained({Purpose::Forward, Purpose::Backward, Purpose::Optimizer}, purpose);
      StringRef name = isPhase ? nameOf(purpose) : "setup";
      if (!phases.empty() && (!isPhase || phases.back().name == name))
        continue;
      if (!phases.empty())
        phases.back().end = moment;
      phases.push_back({name.str(), phases.empty() ? 0 : moment, end});
    }
    if (phases.empty() || phases.back().name == "setup")
      phases = {{"recorded", 0, end}};
  }

  History &history;
  const Gpu &gpu;
  const Site *noSite;
  bool hasFrames = false;
  /// A `DenseMap` hashes by the low bits, which aligned addresses share.
  std::unordered_map<int64_t, size_t> live;
  std::unordered_set<int64_t> freed;
};

} // namespace

History::History(const Snapshot &snapshot, int64_t gpu) : gpu(gpu), allocator(snapshot.allocator) {
  Rebuilder(*this, snapshot).run();
}

void History::apply(const Event &event, Segments &segments) const {
  if (event.kind == Event::Kind::Reserve)
    segments.add(changes[event.index]);
  else if (event.kind == Event::Kind::Release)
    segments.remove(changes[event.index].address, changes[event.index].size);
}

Segments History::segmentsAt(size_t moment) const {
  Segments segments = firstSegments;
  for (const Event &event : ArrayRef(events).take_front(moment + 1))
    apply(event, segments);
  return segments;
}

std::vector<StringRef> History::annotationsAt(size_t moment) const {
  constexpr size_t Most = 8;
  std::vector<StringRef> names;
  for (const Annotation &each : annotations)
    if (each.begin <= moment && moment < each.end && names.size() < Most)
      names.emplace_back(each.name);
  return names;
}

} // namespace willfit::snapshot
