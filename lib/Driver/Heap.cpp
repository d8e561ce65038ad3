#include "Driver/Heap.h"

#include "Support/MemoryLimit.h"

#include <llvm/Support/Alignment.h>

#include <algorithm>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#endif

namespace willfit {

void useOneLargeHeap() {
#ifdef __GLIBC__
  constexpr size_t HugePageBytes = size_t{2} << 20;
  constexpr size_t MostBytes = size_t{4} << 30;
  constexpr int UsualMostMappings = 65536;
  constexpr int Never = -1;
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_TRIM_THRESHOLD, Never);
  mallopt(M_MMAP_MAX, 0);
  // Under a limit, the stack and mapped files need their share of it.
  size_t bytes = std::min<size_t>(MostBytes, memoryLimit().value_or(INT64_MAX) / 4);
  void *block = std::malloc(bytes);
  if (!block)
    block = std::malloc(bytes /= 4);
  if (block) {
    // The start of the heap has small pages already, so it is passed over.
    size_t skipped = llvm::offsetToAlignedAddr(block, llvm::Align(HugePageBytes));
    // The advice outlasts the block, and takes no memory until a page is used.
    madvise(static_cast<char *>(block) + skipped, bytes - std::min(bytes, skipped), MADV_HUGEPAGE);
    std::free(block);
    [[maybe_unused]] static const void *volatile const PassedOver = std::malloc(skipped);
  }
  mallopt(M_MMAP_MAX, UsualMostMappings);
#endif
}

} // namespace willfit
