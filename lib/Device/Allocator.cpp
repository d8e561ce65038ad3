// The allocator asks the driver for segments, and carves requests out of them by best fit. A freed
// block merges with free neighbours in its segment and stays cached. Only when the driver refuses
// are wholly free segments given back, so what a run reserves on a roomy card overstates its need.
// An expandable segment is one list of blocks, in which a gap between addresses is unmapped.
// The constants are those of c10/core/AllocatorConfig.h.
#include "Device/Allocator.h"

#include "Support/Units.h"

#include <llvm/ADT/bit.h>

namespace willfit {

static constexpr int64_t Granule = 512;
static constexpr int64_t LargestSmallRequest = MiB;
static constexpr int64_t SmallSegment = 2 * MiB;
static constexpr int64_t LargeSegment = 20 * MiB;
static constexpr int64_t OwnSegmentFrom = 10 * MiB;

static int64_t roundUp(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

using Block = CachingAllocator::Block;

static int64_t endOf(const Block *block) { return block ? block->address + block->size : 0; }

/// The size that a block of an expandable segment can reach by mapping the pages after it.
static int64_t reachOf(const Block *block) {
  return block->next ? block->next->address - block->address : INT64_MAX;
}

static void detach(Block &block, Block *&tail) {
  if (block.previous)
    block.previous->next = block.next;
  if (block.next)
    block.next->previous = block.previous;
  if (tail == &block)
    tail = block.previous;
}

/// The block above the lowest gap that holds `size` with the free space around it, or null.
static Block *aboveLowestGap(Block *tail, int64_t size) {
  Block *found = nullptr;
  int64_t limit = INT64_MAX;
  for (Block *above = tail; above; above = above->previous) {
    Block *below = above->previous;
    if (!above->isFree)
      limit = above->address;
    int64_t start = below && below->isFree ? below->address : endOf(below);
    if (endOf(below) < above->address && limit - start >= size)
      found = above;
  }
  return found;
}

int64_t CachingAllocator::rounded(int64_t bytes) const {
  int64_t divisions = options.powerOfTwoDivisions;
  if (divisions > 1 && bytes > Granule * divisions)
    return roundUp(bytes,
                   static_cast<int64_t>(llvm::bit_floor(static_cast<uint64_t>(bytes))) / divisions);
  return roundUp(bytes, Granule);
}

LLVM_ATTRIBUTE_ALWAYS_INLINE Block *CachingAllocator::newBlock(Block contents) {
  if (spare.empty())
    return &blocks.emplace_back(contents);
  Block *block = spare.back();
  spare.pop_back();
  return &(*block = contents);
}

LLVM_ATTRIBUTE_ALWAYS_INLINE Block *CachingAllocator::split(Block &block, int64_t size) {
  Block *upper =
      newBlock({block.address + size, block.size - size, block.isSmall, true, &block, block.next});
  if (block.next)
    block.next->previous = upper;
  if (tails[block.isSmall] == &block)
    tails[block.isSmall] = upper;
  block.next = upper;
  block.size = size;
  return upper;
}

Block *CachingAllocator::use(Block &block) {
  block.isFree = false;
  allocated += block.size;
  peakAllocated = std::max(peakAllocated, allocated);
  return &block;
}

bool CachingAllocator::addReserved(int64_t bytes) {
  if (bytes > capacity - reserved) {
    wasRefused = true;
    return false;
  }
  reserved += bytes;
  peakReserved = std::max(peakReserved, reserved);
  return true;
}

LLVM_ATTRIBUTE_ALWAYS_INLINE Block *CachingAllocator::takeBestFit(int64_t size, bool isSmall) {
  FreeBlocks &pool = poolOf(isSmall);
  Block *block = pool.firstFrom(size);
  if (!block)
    return nullptr;
  // A block that can grow counts as what it can grow to, so a hole is preferred to the end.
  while (options.hasExpandableSegments && pool.after(block) &&
         reachOf(pool.after(block)) < reachOf(block))
    block = pool.after(block);
  if (size < options.maxSplitBytes ? block->size >= options.maxSplitBytes
                                   : block->size >= size + options.maxNonSplitRoundingBytes)
    return nullptr;
  pool.remove(block);
  return block;
}

Block *CachingAllocator::grow(int64_t size, bool isSmall) {
  Block *&tail = tails[isSmall];
  bool hasGaps = reserved < ends[0] + ends[1];
  Block *above = hasGaps ? aboveLowestGap(tail, size) : nullptr;
  Block *below = above ? above->previous : tail;
  Block *block = below && below->isFree ? below : nullptr;
  int64_t start = block ? block->address : endOf(below);
  int64_t end =
      std::max(roundUp(start + size, isSmall ? SmallSegment : LargeSegment), endOf(below));
  int64_t added = end - endOf(below);
  for (Block *mapped = above; mapped && mapped->address < end; mapped = mapped->next)
    added -= std::min(end, endOf(mapped)) - mapped->address;
  if (!addReserved(added))
    return nullptr;
  if (block) {
    poolOf(isSmall).remove(block);
  } else {
    block = newBlock({start, 0, isSmall, true, below, above});
    if (below)
      below->next = block;
    (above ? above->previous : tail) = block;
  }
  for (; above && above->isFree && above->address <= end; above = block->next) {
    end = std::max(end, endOf(above));
    poolOf(isSmall).remove(above);
    detach(*above, tail);
    spare.push_back(above);
  }
  block->size = std::min(end - start, reachOf(block));
  ends[isSmall] = endOf(tail);
  return block;
}

Block *CachingAllocator::reserve(int64_t size, bool isSmall) {
  if (options.hasExpandableSegments)
    return grow(size, isSmall);
  int64_t segment = isSmall                 ? SmallSegment
                    : size < OwnSegmentFrom ? LargeSegment
                                            : roundUp(size, SmallSegment);
  return addReserved(segment) ? newBlock({placeSegment(segment), segment, isSmall}) : nullptr;
}

/// Blocks over the split limit are whole segments. The smallest that is enough goes; failing
/// that, the largest go until enough have.
void CachingAllocator::releaseOversize(int64_t size) {
  FreeBlocks &pool = poolOf(false);
  int64_t wanted = std::max(size, options.maxSplitBytes);
  for (int64_t released = 0; released < wanted && pool.largest();) {
    Block *found = pool.firstFrom(wanted);
    found = found ? found : pool.largest();
    if (found->size < options.maxSplitBytes || found->previous || found->next)
      return;
    released += found->size;
    reserved -= found->size;
    pool.remove(found);
  }
}

void CachingAllocator::unmapFreePages(bool isSmall) {
  int64_t page = isSmall ? SmallSegment : LargeSegment;
  FreeBlocks &pool = poolOf(isSmall);
  for (Block *block : pool.all()) {
    int64_t first = roundUp(block->address, page);
    int64_t last = (block->address + block->size) / page * page;
    if (last <= first)
      continue;
    pool.remove(block);
    Block *pages = first > block->address ? split(*block, first - block->address) : block;
    if (pages != block)
      pool.add(block);
    if (pages->size > last - first)
      pool.add(split(*pages, last - first));
    detach(*pages, tails[isSmall]);
    spare.push_back(pages);
    ends[isSmall] = endOf(tails[isSmall]);
    reserved -= pages->size;
  }
}

void CachingAllocator::releaseCached() {
  for (bool isSmall : {false, true}) {
    if (options.hasExpandableSegments) {
      unmapFreePages(isSmall);
      continue;
    }
    for (const Block *block : poolOf(isSmall).all())
      if (!block->previous && !block->next) {
        reserved -= block->size;
        poolOf(isSmall).remove(block);
      }
  }
}

LLVM_ATTRIBUTE_NOINLINE Block *CachingAllocator::reserveOrRetry(int64_t size, bool isSmall) {
  Block *block = reserve(size, isSmall);
  if (!block && !isSmall && options.maxSplitBytes != INT64_MAX && !options.hasExpandableSegments) {
    int64_t before = reserved;
    releaseOversize(size);
    if (before - reserved >= std::max(size, options.maxSplitBytes))
      block = reserve(size, isSmall);
  }
  if (!block) {
    releaseCached();
    block = reserve(size, isSmall);
  }
  return block;
}

Block *CachingAllocator::allocate(int64_t bytes) {
  int64_t size = rounded(bytes);
  bool isSmall = size <= LargestSmallRequest;
  Block *block = takeBestFit(size, isSmall);
  if (!block)
    block = reserveOrRetry(size, isSmall);
  if (!block)
    return nullptr;
  int64_t rest = block->size - size;
  if (isSmall || options.hasExpandableSegments
          ? rest >= Granule
          : rest > LargestSmallRequest && size < options.maxSplitBytes)
    poolOf(isSmall).add(split(*block, size));
  return use(*block);
}

void CachingAllocator::free(Block *block) {
  allocated -= block->size;
  block->isFree = true;
  FreeBlocks &pool = poolOf(block->isSmall);
  auto absorbNext = [&](Block &lower) {
    Block *upper = lower.next;
    lower.size += upper->size;
    detach(*upper, tails[lower.isSmall]);
    spare.push_back(upper);
  };
  if (block->next && block->next->isFree && endOf(block) == block->next->address) {
    pool.remove(block->next);
    absorbNext(*block);
  }
  if (block->previous && block->previous->isFree && endOf(block->previous) == block->address) {
    block = block->previous;
    pool.remove(block);
    absorbNext(*block);
  }
  pool.add(block);
}

void CachingAllocator::adoptSegment(int64_t address, int64_t size) {
  addReserved(size);
  poolOf(size == SmallSegment).add(newBlock({address, size, size == SmallSegment}));
}

Block *CachingAllocator::adoptBlock(int64_t address, int64_t size) {
  for (FreeBlocks &pool : pools) {
    std::vector<Block *> listed = pool.all();
    auto found = llvm::find_if(listed, [&](const Block *each) {
      return each->address <= address && address + size <= each->address + each->size;
    });
    if (found == listed.end())
      continue;
    Block *block = *found;
    pool.remove(block);
    if (block->address < address) {
      Block *upper = split(*block, address - block->address);
      pool.add(std::exchange(block, upper));
    }
    if (block->size > size)
      pool.add(split(*block, size));
    return use(*block);
  }
  return nullptr;
}

} // namespace willfit
