// Each stream has its own pools, so each gets its own allocator. Private pools keep what they had.
#include "Snapshot/Replay.h"

#include "Device/Allocator.h"

namespace willfit::snapshot {
namespace {

class Replayer {
public:
  Replayer(const History &history, int64_t capacity, std::optional<int64_t> onlyStream = {})
      : history(history), capacity(capacity), onlyStream(onlyStream),
        held(history.allocations.size()) {}

  /// What is live at `begin` is packed first. False if memory runs out before `end`.
  bool play(size_t begin, size_t end) {
    std::vector<uint32_t> early;
    for (auto [index, allocation] : llvm::enumerate(history.allocations))
      if (allocation.isLiveAt(begin))
        early.push_back(index);
    std::ranges::sort(early, {}, [&](uint32_t index) {
      return std::pair(history.allocations[index].born, history.allocations[index].address);
    });
    if (!llvm::all_of(early, [&](uint32_t index) { return take(index); }))
      return false;
    for (const Event &event : ArrayRef(history.events).take_front(end).drop_front(begin + 1)) {
      if (event.kind == Event::Kind::Allocate && !take(event.index))
        return false;
      if (event.kind == Event::Kind::Free && held[event.index])
        allocatorOf(history.allocations[event.index].stream).free(held[event.index]);
    }
    return true;
  }

  DeviceBlock *request(int64_t stream, int64_t bytes) {
    return allocatorOf(stream).allocate(history.allocator.rounded(bytes));
  }

  int64_t peakReserved() const {
    int64_t bytes = 0;
    for (const CachingAllocator &allocator : llvm::make_second_range(allocators))
      bytes += allocator.peakReservedBytes();
    return bytes;
  }

private:
  CachingAllocator &allocatorOf(int64_t stream) {
    return allocators
        .try_emplace(stream, AllocatorOptions{.hasExpandableSegments = true}, capacity, nullptr)
        .first->second;
  }

  bool take(uint32_t index) {
    const Allocation &allocation = history.allocations[index];
    if (allocation.isPrivate || onlyStream.value_or(allocation.stream) != allocation.stream)
      return true;
    held[index] = request(allocation.stream, allocation.requested);
    return held[index] != nullptr;
  }

  const History &history;
  int64_t capacity;
  std::optional<int64_t> onlyStream;
  std::map<int64_t, CachingAllocator> allocators;
  std::vector<DeviceBlock *> held;
};

int64_t bytesWhere(const Segments &segments, function_ref<bool(const Segment &)> isCounted) {
  int64_t bytes = 0;
  for (const Segment &segment : segments.all())
    bytes += isCounted(segment) ? segment.size : 0;
  return bytes;
}

} // namespace

int64_t reservedIfExpandable(const History &history) {
  Replayer replayer(history, INT64_MAX);
  replayer.play(0, history.events.size());
  return replayer.peakReserved() +
         bytesWhere(history.segmentsAt(history.events.size() - 1),
                    [](const Segment &segment) { return segment.isPrivate; });
}

bool survivesIfExpandable(const History &history, const Refusal &refusal) {
  auto isOwn = [&](const auto &each) { return each.stream == refusal.stream && !each.isPrivate; };
  int64_t reserved = bytesWhere(history.segmentsAt(refusal.moment), isOwn);
  int64_t room = reserved + refusal.deviceFreeBytes;
  // The stream may have had more room earlier, before other streams or processes took their share.
  size_t begin = refusal.moment - 1;
  for (; begin > 0; --begin) {
    const Event &event = history.events[begin];
    bool grew = event.kind == Event::Kind::Reserve;
    if ((grew || event.kind == Event::Kind::Release) && isOwn(history.changes[event.index]))
      reserved += history.changes[event.index].size * (grew ? -1 : 1);
    if (reserved > room)
      break;
  }
  Replayer replayer(history, room, refusal.stream);
  return replayer.play(begin, refusal.moment) && replayer.request(refusal.stream, refusal.bytes);
}

} // namespace willfit::snapshot
