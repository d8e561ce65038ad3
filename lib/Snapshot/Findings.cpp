#include "Snapshot/Findings.h"

#include "Snapshot/Replay.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <set>

namespace willfit::snapshot {
namespace {

/// Goes through the segments at one moment, and the gaps between the blocks in each.
class Surveyor {
public:
  explicit Surveyor(Findings &findings) : findings(findings), layout(findings.layout) {}

  void run() {
    const History &history = findings.history;
    std::vector<const Allocation *> live;
    for (const Allocation &allocation : history.allocations)
      if (allocation.isLiveAt(findings.moment))
        live.push_back(&allocation);
    std::ranges::stable_sort(live, {}, &Allocation::address);
    for (const Allocation *allocation : live)
      count(*allocation);
    std::set<int64_t> streams;
    ArrayRef<const Allocation *> rest = live;
    Segments segments = history.segmentsAt(findings.moment);
    for (const Segment &segment : segments.all()) {
      rest =
          rest.drop_while([&](const Allocation *each) { return each->address < segment.address; });
      survey(segment, rest.take_while(
                          [&](const Allocation *each) { return each->address < segment.end(); }));
      streams.insert(segment.stream);
    }
    layout.streams = static_cast<int64_t>(streams.size());
    std::ranges::stable_sort(findings.lines, std::greater(), &LineUse::bytes);
  }

private:
  LineUse &lineOf(const Allocation &allocation) {
    const Site &site = *allocation.site;
    auto [found, isNew] = lineIndices.try_emplace(
        {allocation.purpose, site.line, site.inside, site.line ? "" : StringRef(site.operation)},
        findings.lines.size());
    if (isNew)
      findings.lines.push_back({allocation.purpose, &site});
    return findings.lines[found->second];
  }

  void count(const Allocation &allocation) {
    layout.requested += allocation.requested;
    layout.allocated += allocation.size;
    layout.awaitingFree += allocation.dropped <= findings.moment ? allocation.size : 0;
    findings.bytesByPurpose[static_cast<size_t>(allocation.purpose)] += allocation.size;
    LineUse &line = lineOf(allocation);
    line.bytes += allocation.size;
    ++line.blocks;
    if (allocation.size > line.largestBytes) {
      line.largestBytes = allocation.size;
      line.site = allocation.site;
    }
  }

  void survey(const Segment &segment, ArrayRef<const Allocation *> blocks) {
    ++layout.segments;
    layout.reserved += segment.size;
    layout.isExpandable |= segment.isExpandable;
    int64_t strandedBefore = layout.stranded;
    int64_t offset = 0;
    for (const Allocation *block : blocks) {
      countGap(segment, offset, block->address - segment.address);
      offset = std::max(offset, block->address - segment.address + block->size);
    }
    countGap(segment, offset, segment.size);
    if (!blocks.empty())
      lineOf(*std::ranges::max(blocks, {}, &Allocation::size)).strandedBytes +=
          layout.stranded - strandedBefore;
  }

  void countGap(const Segment &segment, int64_t begin, int64_t end) {
    int64_t bytes = end - begin;
    if (bytes <= 0)
      return;
    if (segment.isPrivate) {
      layout.freeInPrivatePools += bytes;
      return;
    }
    int64_t page = !segment.isExpandable || bytes == segment.size ? segment.size
                   : segment.isSmall                              ? 2 * MiB
                                                                  : 20 * MiB;
    int64_t releasable = std::max<int64_t>((end / page) - ((begin + page - 1) / page), 0) * page;
    layout.releasable += releasable;
    layout.stranded += bytes - releasable;
    layout.largestFreeBlock = std::max(layout.largestFreeBlock, bytes);
    if (std::optional<Shortage> &shortage = findings.shortage) {
      if (segment.stream != shortage->refusal.stream)
        shortage->freeOnOtherStreams += bytes;
      else if (segment.isSmall == (shortage->refusal.bytes <= MiB))
        shortage->largestUsableBlock = std::max(shortage->largestUsableBlock, bytes);
    }
  }

  Findings &findings;
  Layout &layout;
  std::map<std::tuple<Purpose, const Frame *, const Frame *, StringRef>, size_t> lineIndices;
};

void explainShortage(Findings &findings, Shortage &shortage) {
  // A request takes up to 20 MiB more from the driver, which cannot hand out its last few either.
  constexpr int64_t Slack = 64 * MiB;
  const Refusal &refusal = shortage.refusal;
  const Layout &layout = findings.layout;
  // If the driver had enough and still refused, what it had is of no use.
  int64_t usableOfDriver = refusal.deviceFreeBytes < refusal.bytes ? refusal.deviceFreeBytes : 0;
  shortage.shortBytes = std::max<int64_t>(refusal.bytes - layout.free() - usableOfDriver, 0);
  shortage.cause = refusal.deviceFreeBytes > refusal.bytes + Slack ? Shortage::Cause::Limit
                   : shortage.shortBytes > 0                       ? Shortage::Cause::Need
                                                                   : Shortage::Cause::Fragmentation;
  if (shortage.cause == Shortage::Cause::Limit)
    shortage.shortBytes = 0;
  int64_t room = layout.reserved + refusal.deviceFreeBytes;
  if (findings.card && !findings.card->name.empty() && findings.card->capacityBytes >= room)
    shortage.outsideBytes = findings.card->capacityBytes - room;
  if (!layout.isExpandable && shortage.cause != Shortage::Cause::Limit)
    shortage.isAvoidedByExpandableSegments =
        shortage.shortBytes == 0 && survivesIfExpandable(findings.history, refusal);
  shortage.laterAllocations =
      llvm::count_if(findings.history.allocations,
                     [&](const Allocation &each) { return each.born > refusal.moment; });
}

} // namespace

StringRef nameOf(Shortage::Cause cause) {
  static constexpr std::array<StringRef, 3> Names{"need", "fragmentation", "limit"};
  return Names[static_cast<size_t>(cause)];
}

Findings::Findings(const Snapshot &snapshot, int64_t gpu, std::optional<Card> card)
    : history(snapshot, gpu), card(std::move(card)),
      moment(history.refusals.empty() ? history.peakMoment : history.refusals.back().moment) {
  if (!history.refusals.empty())
    shortage.emplace(Shortage{history.refusals.back()});
  layout.isExpandable = snapshot.allocator.hasExpandableSegments;
  Surveyor(*this).run();
  if (shortage)
    explainShortage(*this, *shortage);
  else if (history.hasTrace() && !layout.isExpandable)
    reservedWithExpandableSegments = reservedIfExpandable(history);
}

StringRef Findings::phaseAt(size_t at) const {
  return llvm::partition_point(history.phases,
                               [&](const Annotation &phase) { return phase.end <= at; })
      ->name;
}

std::vector<std::string> Findings::notes() const {
  std::vector<std::string> said;
  int64_t early = history.events.front().allocated;
  if (!history.hasTrace())
    said.emplace_back("There is no history, so this is the moment of the dump, which need not be "
                      "the peak. Call `torch.cuda.memory._record_memory_history()` at the start.");
  else if (early > 0)
    said.push_back(fmt::format("The history starts with {} in use, so an earlier peak would not "
                               "show, and a replay takes those blocks as tightly packed.",
                               formatBytes(early)));
  if (bytesByPurpose[static_cast<size_t>(Purpose::Unknown)] > 0 && history.hasTrace())
    said.emplace_back("Blocks of unknown purpose have no frames: they are from before the "
                      "history, or it was recorded without stacks.");
  if (history.refusals.size() > 1)
    said.push_back(
        fmt::format("This is the last of {} requests that failed.", history.refusals.size()));
  if (shortage && shortage->laterAllocations > 0)
    said.push_back(
        fmt::format("The run went on to make {}, so something caught the error, as "
                    "cuDNN does when it tries a plan.",
                    counted(static_cast<int64_t>(shortage->laterAllocations), "allocation")));
  if (int64_t seen = std::max(history.peakReserved,
                              shortage ? layout.reserved + shortage->refusal.deviceFreeBytes : 0);
      card && seen > card->capacityBytes)
    said.push_back(fmt::format("The run had {}, which is more than {}.", formatBytes(seen),
                               card->name.empty() ? "the budget" : card->name + " has"));
  if (history.mismatches > 0)
    said.push_back(fmt::format("The history and the final state disagree on {}, so the figures "
                               "are not exact. Recording may have been paused.",
                               counted(static_cast<int64_t>(history.mismatches), "block")));
  return said;
}

} // namespace willfit::snapshot
