// What one GPU held when it ran out of memory, or else at its peak, and why it ran out.
#pragma once

#include "Snapshot/History.h"

namespace willfit::snapshot {

/// What the command line says of the card, which a snapshot does not.
struct Card {
  /// Empty for a budget.
  std::string name;
  int64_t capacityBytes;
};

/// The live blocks that one line made for one purpose.
struct LineUse {
  Purpose purpose;
  /// That of its largest block.
  const Site *site;
  int64_t bytes = 0;
  int64_t blocks = 0;
  int64_t largestBytes = 0;
  /// What is stranded in the segments whose largest block is one of these.
  int64_t strandedBytes = 0;
};

/// Reserved is allocated, and then stranded, releasable and free in private pools.
struct Layout {
  int64_t requested = 0;
  int64_t allocated = 0;
  /// The part of allocated that has been freed, and waits for another stream.
  int64_t awaitingFree = 0;
  int64_t reserved = 0;
  /// Free, but in a segment or a page that is partly used.
  int64_t stranded = 0;
  int64_t releasable = 0;
  int64_t freeInPrivatePools = 0;
  /// Outside private pools.
  int64_t largestFreeBlock = 0;
  int64_t segments = 0;
  int64_t streams = 0;
  bool isExpandable = false;

  int64_t free() const { return stranded + releasable + freeInPrivatePools; }
};

struct Shortage {
  enum class Cause : uint8_t {
    /// The request is more than all that was free.
    Need,
    Fragmentation,
    /// The driver had the room, so the process is capped.
    Limit,
  };

  const Refusal &refusal;
  Cause cause = Cause::Need;
  /// How much more than all that was free it asked for.
  int64_t shortBytes = 0;
  /// Of the free blocks of its stream and its pool.
  int64_t largestUsableBlock = 0;
  int64_t freeOnOtherStreams = 0;
  /// The context, other libraries and other processes. It takes a card to know.
  std::optional<int64_t> outsideBytes = {};
  /// Unset if they are on already.
  std::optional<bool> isAvoidedByExpandableSegments = {};
  size_t laterAllocations = 0;
};

StringRef nameOf(Shortage::Cause cause);

struct Findings {
  Findings(const Snapshot &snapshot, int64_t gpu, std::optional<Card> card);
  Findings(const Findings &) = delete;

  /// What the figures cannot show, as sentences.
  std::vector<std::string> notes() const;
  const Event &event() const { return history.events[moment]; }
  int64_t peakAllocated() const { return history.events[history.peakMoment].allocated; }
  StringRef phaseAt(size_t at) const;

  History history;
  std::optional<Card> card;
  /// That of the last refusal, or else of the peak.
  size_t moment;
  Layout layout;
  /// Largest first.
  std::vector<LineUse> lines;
  std::array<int64_t, PurposeCount> bytesByPurpose{};
  std::optional<Shortage> shortage;
  /// Set if there is a trace without a refusal, and they are not on already.
  std::optional<int64_t> reservedWithExpandableSegments;
};

} // namespace willfit::snapshot
