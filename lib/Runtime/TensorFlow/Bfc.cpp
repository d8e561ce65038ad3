// The rules are those of `bfc_allocator.cc`: requests are rounded to 256 bytes, and get the
// smallest free chunk that holds them, which is split only if half of it, or 128 MiB, would be
// left.
#include "Runtime/TensorFlow/Bfc.h"

#include "Support/Units.h"

namespace willfit::tensorflow {
namespace {

class Bfc {
public:
  using Address = int64_t;
  static constexpr Address Null = -1;

  explicit Bfc(Regions regions) : nextRegion(regions == Regions::One ? Boundless : 2 * MiB) {}

  BfcUse use;

  Address allocate(int64_t requested) {
    if (requested <= 0)
      return Null;
    auto bytes = static_cast<int64_t>(llvm::alignTo(std::min(requested, Boundless), Granule));
    if (unused.lower_bound({bytes, 0}) == unused.end() && !extend(bytes))
      return Null;
    auto [size, address] = unused.extract(unused.lower_bound({bytes, 0})).value();
    Chunk &chunk = chunks[address];
    if (size - bytes >= std::min(bytes, MostWasted)) {
      chunks[address + bytes] = {size - bytes, chunk.region};
      unused.emplace(size - bytes, address + bytes);
      chunk.bytes = bytes;
    }
    chunk.isUsed = true;
    use.peakBytes = std::max(use.peakBytes, inUse += chunk.bytes);
    int64_t &reached = reaches[chunk.region];
    use.spanBytes += std::max<int64_t>(address + chunk.bytes - reached, 0);
    reached = std::max(reached, address + chunk.bytes);
    return address;
  }

  void release(Address address) {
    if (address == Null)
      return;
    auto chunk = chunks.find(address);
    inUse -= chunk->second.bytes;
    chunk->second.isUsed = false;
    unused.emplace(chunk->second.bytes, address);
    joinNext(chunk);
    if (chunk != chunks.begin())
      joinNext(std::prev(chunk));
  }

private:
  static constexpr int64_t Granule = 256;
  static constexpr int64_t MostWasted = 128 * MiB;
  /// Far more than any device has, and far enough from overflow.
  static constexpr int64_t Boundless = int64_t(1) << 60;

  struct Chunk {
    int64_t bytes = 0;
    size_t region = 0;
    bool isUsed = false;
  };

  bool extend(int64_t bytes) {
    if (end >= Boundless) {
      use = {Boundless, Boundless};
      return false;
    }
    bool wasEnough = nextRegion >= bytes;
    while (nextRegion < bytes)
      nextRegion *= 2;
    chunks[end] = {nextRegion, reaches.size()};
    unused.emplace(nextRegion, end);
    reaches.push_back(end);
    end += nextRegion;
    nextRegion *= wasEnough ? 2 : 1;
    return true;
  }

  void joinNext(std::map<Address, Chunk>::iterator first) {
    auto second = std::next(first);
    if (second == chunks.end() || first->second.isUsed || second->second.isUsed ||
        first->second.region != second->second.region)
      return;
    unused.erase({first->second.bytes, first->first});
    unused.erase({second->second.bytes, second->first});
    unused.emplace(first->second.bytes += second->second.bytes, first->first);
    chunks.erase(second);
  }

  std::map<Address, Chunk> chunks;
  /// By size, and then by address.
  std::set<std::pair<int64_t, Address>> unused;
  /// For each region, the end of what has been handed out.
  std::vector<Address> reaches;
  Address end = 0;
  int64_t nextRegion;
  int64_t inUse = 0;
};

/// A random initialiser draws noise, scales it and shifts it, each into a new tensor.
void initialize(Bfc &bfc, int64_t bytes, bool isRandom) {
  Bfc::Address noise = bfc.allocate(isRandom ? bytes : 0);
  Bfc::Address scaled = bfc.allocate(isRandom ? bytes : 0);
  bfc.allocate(bytes);
  bfc.release(scaled);
  bfc.release(noise);
}

} // namespace

BfcUse replayInBfc(const Graph &graph, ArrayRef<MemoryEvent> events, Regions regions,
                   function_ref<int64_t(Size)> evaluate) {
  Bfc bfc(regions);
  for (ValueId resident : graph.residents)
    if (const Storage &storage = graph.storageOf(resident); storage.role != Role::Input)
      initialize(bfc, evaluate(storage.bytes),
                 storage.role == Role::Parameter && graph.typeOf(resident).rank() > 1);
  bfc.use.peakBytes = 0;
  for (ValueId resident : graph.residents)
    if (const Storage &storage = graph.storageOf(resident); storage.role == Role::Input)
      bfc.allocate(evaluate(storage.bytes));
  bfc.release(bfc.allocate(1)); // so that the peak holds the residents, even with no events
  IdVector<StorageId, Bfc::Address> addresses(graph.storages.size(), Bfc::Null);
  for (const MemoryEvent &event : events) {
    if (event.kind == MemoryEvent::Kind::Allocate)
      addresses[event.storage] = bfc.allocate(evaluate(graph.storages[event.storage].bytes));
    else if (event.kind == MemoryEvent::Kind::Free)
      bfc.release(std::exchange(addresses[event.storage], Bfc::Null));
    else
      bfc.release(bfc.allocate(evaluate(graph.operations[event.operation].scratch)));
  }
  return bfc.use;
}

} // namespace willfit::tensorflow
