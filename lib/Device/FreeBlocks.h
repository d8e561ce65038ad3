// The blocks that the caching allocator has free in one pool, by size and then by address.
#pragma once

#include "Support/LLVM.h"

#include <llvm/Support/Allocator.h>

#include <bit>

namespace willfit {

struct DeviceBlock {
  int64_t address;
  int64_t size;
  bool isSmall;
  bool isFree = true;
  /// Its neighbours within its segment.
  DeviceBlock *previous = nullptr;
  DeviceBlock *next = nullptr;
};

/// A sorted list, cut into classes of about one size. Most classes have one block or none, and the
/// block that is wanted is usually the first. A block must not change while it is listed.
class FreeBlocks {
public:
  LLVM_ATTRIBUTE_ALWAYS_INLINE void add(DeviceBlock *block) {
    size_t index = classOf(block->size);
    SizeClass &blocks = classes[index] ? *classes[index] : makeClass(index);
    if (blocks.empty() || !isBelow(blocks.back(), block->size, block->address))
      blocks.push_back(block);
    else
      insertInOrder(blocks, block);
    occupied[index / 64] |= uint64_t{1} << (index % 64);
  }

  LLVM_ATTRIBUTE_ALWAYS_INLINE void remove(const DeviceBlock *block) {
    size_t index = classOf(block->size);
    SizeClass &blocks = *classes[index];
    if (blocks.back() == block)
      blocks.pop_back();
    else
      eraseInOrder(blocks, block);
    if (blocks.empty())
      occupied[index / 64] &= ~(uint64_t{1} << (index % 64));
  }

  /// These three give null if there is no such block.
  LLVM_ATTRIBUTE_ALWAYS_INLINE DeviceBlock *firstFrom(int64_t size,
                                                      int64_t address = INT64_MIN) const {
    size_t index = classOf(size);
    const SizeClass *blocks = classes[index];
    if (!blocks || blocks->empty() || isBelow(blocks->front(), size, address))
      return firstAbove(index);
    return isBelow(blocks->back(), size, address) ? firstBelow(*blocks, size, address)[-1]
                                                  : blocks->back();
  }
  DeviceBlock *after(const DeviceBlock *block) const {
    return firstFrom(block->size, block->address + 1);
  }
  DeviceBlock *largest() const;
  std::vector<DeviceBlock *> all() const;

private:
  /// Largest first, since the end is the cheapest to change.
  using SizeClass = SmallVector<DeviceBlock *, 2>;
  /// Each power of two is cut into 2 to the power of this many classes.
  static constexpr int FinerBits = 3;
  static constexpr size_t ClassCount = 64 << FinerBits;

  static size_t classOf(int64_t size) {
    int shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(size) >> FinerBits | 1)) - 1;
    return static_cast<size_t>((shift << FinerBits) + (size >> shift));
  }
  static bool isBelow(const DeviceBlock *block, int64_t size, int64_t address) {
    return block->size != size ? block->size < size : block->address < address;
  }
  static SizeClass::const_iterator firstBelow(const SizeClass &blocks, int64_t size,
                                              int64_t address);
  SizeClass &makeClass(size_t index);
  static void insertInOrder(SizeClass &blocks, DeviceBlock *block);
  static void eraseInOrder(SizeClass &blocks, const DeviceBlock *block);
  /// The smallest block of any later class.
  DeviceBlock *firstAbove(size_t index) const {
    uint64_t later = ~uint64_t{1} << (index % 64);
    for (size_t word = index / 64; word < occupied.size(); ++word, later = ~uint64_t{0})
      if (uint64_t bits = occupied[word] & later; bits != 0)
        return classes[(word * 64) + std::countr_zero(bits)]->back();
    return nullptr;
  }

  /// Null until a block falls in it. A small model's whole replay uses only a few.
  std::array<SizeClass *, ClassCount> classes{};
  llvm::SpecificBumpPtrAllocator<SizeClass> arena;
  /// A bit for each class that is not empty.
  std::array<uint64_t, ClassCount / 64> occupied{};
};

} // namespace willfit
