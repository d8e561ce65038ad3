#include "Device/FreeBlocks.h"

namespace willfit {

FreeBlocks::SizeClass::const_iterator FreeBlocks::firstBelow(const SizeClass &blocks, int64_t size,
                                                             int64_t address) {
  return llvm::partition_point(
      blocks, [&](const DeviceBlock *block) { return !isBelow(block, size, address); });
}

LLVM_ATTRIBUTE_NOINLINE void FreeBlocks::insertInOrder(SizeClass &blocks, DeviceBlock *block) {
  blocks.insert(blocks.begin() + (firstBelow(blocks, block->size, block->address) - blocks.begin()),
                block);
}

LLVM_ATTRIBUTE_NOINLINE void FreeBlocks::eraseInOrder(SizeClass &blocks, const DeviceBlock *block) {
  blocks.erase(firstBelow(blocks, block->size, block->address) - 1);
}

DeviceBlock *FreeBlocks::largest() const {
  for (const SizeClass &blocks : llvm::reverse(classes))
    if (!blocks.empty())
      return blocks.front();
  return nullptr;
}

std::vector<DeviceBlock *> FreeBlocks::all() const {
  std::vector<DeviceBlock *> all;
  for (const SizeClass &blocks : classes)
    all.insert(all.end(), blocks.rbegin(), blocks.rend());
  return all;
}

} // namespace willfit
