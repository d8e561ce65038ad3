// One GPU's memory at each moment of its trace. Moment 0 is the start, and each event one more.
#pragma once

#include "Snapshot/Segments.h"

namespace willfit::snapshot {

struct Allocation {
  int64_t address = 0;
  int64_t requested = 0;
  /// Of the block that it got.
  int64_t size = 0;
  int64_t stream = 0;
  const Site *site = nullptr;
  Purpose purpose = Purpose::Unknown;
  bool isPrivate = false;
  /// It holds its block from `born` up to `dies`, and from `dropped` on only for another stream.
  size_t born = 0;
  size_t dropped = SIZE_MAX;
  size_t dies = SIZE_MAX;

  bool isLiveAt(size_t moment) const { return born <= moment && moment < dies; }
};

struct Event {
  enum class Kind : uint8_t { Start, Allocate, Free, Reserve, Release, OutOfMemory };

  Kind kind = Kind::Start;
  /// Into the allocations, the changes or the refusals, by its kind.
  uint32_t index = 0;
  const Site *site = nullptr;
  /// The totals once it has happened.
  int64_t requested = 0;
  int64_t allocated = 0;
  int64_t reserved = 0;
};

/// A request that the allocator could not meet.
struct Refusal {
  size_t moment;
  int64_t bytes;
  int64_t stream;
  int64_t deviceFreeBytes;
  Purpose purpose;
};

struct History {
  History(const Snapshot &snapshot, int64_t gpu);

  /// Does to the segments what the event did, if anything.
  void apply(const Event &event, Segments &segments) const;
  Segments segmentsAt(size_t moment) const;
  /// The annotations around a moment, the outermost first.
  std::vector<StringRef> annotationsAt(size_t moment) const;
  bool hasTrace() const { return events.size() > 1; }

  int64_t gpu;
  const AllocatorSettings &allocator;
  std::vector<Event> events;
  std::vector<Allocation> allocations;
  /// Segments and pages that were reserved or released.
  std::vector<Segment> changes;
  std::vector<Refusal> refusals;
  Segments firstSegments;
  /// These two are over moments. The phases cover them all.
  std::vector<Annotation> annotations;
  std::vector<Annotation> phases;

  /// The earliest moment at which most is allocated.
  size_t peakMoment = 0;
  int64_t peakRequested = 0;
  int64_t peakReserved = 0;
  size_t allocationCount = 0;
  size_t reservationCount = 0;
  /// Blocks on which the trace and the final state disagree.
  size_t mismatches = 0;
};

} // namespace willfit::snapshot
