// PyTorch's CUDA caching allocator, for one stream.
#pragma once

#include "Device/AllocatorOptions.h"
#include "Device/FreeBlocks.h"

#include <deque>
#include <functional>

namespace willfit {

class CachingAllocator {
public:
  using Block = DeviceBlock;

  /// `capacity` bounds the reserved bytes. Ties between free blocks go to the lowest address, so
  /// `placeSegment`, which stands for `cudaMalloc`, has a say in the outcome.
  CachingAllocator(AllocatorOptions options, int64_t capacity,
                   std::function<int64_t(int64_t size)> placeSegment)
      : options(options), capacity(capacity), placeSegment(std::move(placeSegment)) {}

  /// Null if memory has run out, even after releasing what is cached. `bytes` must be positive.
  Block *allocate(int64_t bytes);
  void free(Block *block);

  /// For starting from a recorded state: a segment that is reserved, and a block in use in one.
  void adoptSegment(int64_t address, int64_t size);
  Block *adoptBlock(int64_t address, int64_t size);

  int64_t peakAllocatedBytes() const { return peakAllocated; }
  int64_t peakReservedBytes() const { return peakReserved; }
  /// Until then it does what it would with any larger capacity.
  bool hasBeenRefused() const { return wasRefused; }

private:
  FreeBlocks &poolOf(bool isSmall) { return pools[isSmall]; }
  int64_t rounded(int64_t bytes) const;
  Block *takeBestFit(int64_t size, bool isSmall);
  Block *reserve(int64_t size, bool isSmall);
  /// Gives back what is cached, if the driver refuses.
  Block *reserveOrRetry(int64_t size, bool isSmall);
  Block *grow(int64_t size, bool isSmall);
  Block *newBlock(Block contents);
  /// Cuts the block at `size`, and gives the upper part.
  Block *split(Block &block, int64_t size);
  Block *use(Block &block);
  bool addReserved(int64_t bytes);
  void releaseOversize(int64_t size);
  void releaseCached();
  void unmapFreePages(bool isSmall);

  AllocatorOptions options;
  int64_t capacity;
  std::function<int64_t(int64_t)> placeSegment;
  std::array<FreeBlocks, 2> pools;
  /// With expandable segments: the block that ends each pool's mapped range, and that end.
  std::array<Block *, 2> tails{};
  std::array<int64_t, 2> ends{};
  std::deque<Block> blocks;
  std::vector<Block *> spare;
  int64_t allocated = 0;
  int64_t reserved = 0;
  int64_t peakAllocated = 0;
  int64_t peakReserved = 0;
  bool wasRefused = false;
};

} // namespace willfit
