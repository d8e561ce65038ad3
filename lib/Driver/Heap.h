// Settings for glibc's allocator. They save page faults; docs/speed.md gives the gain.
#pragma once

namespace willfit {

/// For a short run on one thread, which has allocated nothing yet: one heap, in huge pages.
void useOneLargeHeap();

} // namespace willfit
