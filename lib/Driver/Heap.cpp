#include "Driver/Heap.h"

#include <climits>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#endif

namespace willfit {

void useOneLargeHeap() {
#ifdef __GLIBC__
  constexpr size_t HugePageBytes = size_t{2} << 20;
  constexpr size_t HeapBytes = size_t{1} << 30;
  constexpr size_t PageBytes = 4096;
  constexpr int UsualMostMappings = 65536;
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  mallopt(M_MMAP_MAX, 0);
  // The advice outlasts the block, and takes no memory until a page is used.
  if (void *block = std::aligned_alloc(PageBytes, HeapBytes)) {
    madvise(block, HeapBytes, MADV_HUGEPAGE);
    std::free(block);
    // The start of the heap has small pages already, so it is passed over.
    [[maybe_unused]] static const void *volatile const PassedOver = std::malloc(HugePageBytes);
  }
  mallopt(M_MMAP_MAX, UsualMostMappings);
#endif
}

} // namespace willfit
