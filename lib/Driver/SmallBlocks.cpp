// `new` and `delete`. An analysis makes and drops small objects by the million, and malloc takes
// several times as long over each as a free list for its size does. The general allocators that
// are as quick take longer to start than a small report can spare.
//
// The word before each block says which list it goes back to. A list belongs to a thread, and its
// blocks are never merged or given back.
#include "Driver/Heap.h"

#include <llvm/Support/Compiler.h>

#include <array>
#include <cstdlib>
#include <new>

static bool keepsFreeLists = false;

void willfit::useFreeLists() { keepsFreeLists = true; }

// The sanitizer has its own, which see more.
#if !LLVM_ADDRESS_SANITIZER_BUILD

namespace {

constexpr size_t Grain = __STDCPP_DEFAULT_NEW_ALIGNMENT__;
constexpr size_t MostGrains = 64;
constexpr size_t SlabBytes = size_t{64} << 10;
/// In the place of a count of grains.
constexpr size_t FromMalloc = 0;

struct FreeBlock {
  FreeBlock *next;
};

struct Pool {
  /// By grains, with the header.
  std::array<FreeBlock *, MostGrains + 1> lists;
  /// What is left of the newest slab.
  char *next;
  size_t room;
};

constinit thread_local Pool pool{};

size_t &grainsOf(void *block) { return static_cast<size_t *>(block)[-1]; }

/// A grain in from malloc's own address, which leaves room for a header.
char *takeFromMalloc(size_t bytes) {
  void *start = bytes <= SIZE_MAX - Grain ? std::malloc(bytes + Grain) : nullptr;
  if (!start)
    throw std::bad_alloc();
  return static_cast<char *>(start) + Grain;
}

LLVM_ATTRIBUTE_NOINLINE void *newLargeBlock(size_t bytes) {
  void *block = takeFromMalloc(bytes);
  grainsOf(block) = FromMalloc;
  return block;
}

LLVM_ATTRIBUTE_NOINLINE void *newSmallBlock(size_t grains) {
  size_t bytes = grains * Grain;
  if (pool.room < bytes) {
    pool.next = takeFromMalloc(SlabBytes);
    pool.room = SlabBytes;
  }
  void *block = pool.next;
  pool.next += bytes;
  pool.room -= bytes;
  grainsOf(block) = grains;
  return block;
}

} // namespace

void *operator new(size_t bytes) {
  if (bytes > (MostGrains * Grain) - sizeof(size_t) || !keepsFreeLists)
    return newLargeBlock(bytes);
  size_t grains = (bytes + sizeof(size_t) + Grain - 1) / Grain;
  FreeBlock *block = pool.lists[grains];
  if (!block)
    return newSmallBlock(grains);
  pool.lists[grains] = block->next;
  return block;
}

void operator delete(void *block) noexcept {
  if (!block)
    return;
  size_t grains = grainsOf(block);
  if (grains == FromMalloc)
    return std::free(static_cast<char *>(block) - Grain);
  pool.lists[grains] = new (block) FreeBlock{pool.lists[grains]};
}

void operator delete(void *block, size_t) noexcept { operator delete(block); }

#endif
