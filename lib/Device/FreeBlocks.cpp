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

LLVM_ATTRIBUTE_NOINLINE FreeBlocks::SizeClass &FreeBlocks::makeClass(size_t index) {
  return *(classes[index] = new (arena.Allocate()) SizeClass());
}

DeviceBlock *FreeBlocks::largest() const {
  for (size_t word = occupied.size(); word-- > 0;)
    if (uint64_t bits = occupied[word]; bits != 0)
      return classes[(word * 64) + 63 - std::countl_zero(bits)]->front();
  return nullptr;
}

std::vector<DeviceBlock *> FreeBlocks::all() const {
  std::vector<DeviceBlock *> all;
  for (size_t word = 0; word < occupied.size(); ++word)
    for (uint64_t bits = occupied[word]; bits != 0; bits &= bits - 1)
      llvm::append_range(all, llvm::reverse(*classes[(word * 64) + std::countr_zero(bits)]));
  return all;
}

} // namespace willfit
