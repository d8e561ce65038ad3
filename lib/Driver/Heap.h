// How the process gets its memory. Each is chosen at the start; docs/speed.md gives the gain.
#pragma once

namespace willfit {

/// For a short run on one thread: with glibc, one heap in huge pages, which saves page faults.
void useOneLargeHeap();

/// Makes `new` and `delete` quicker. Not for a process in which one thread keeps dropping what
/// another has made, since its memory would grow without end.
void useFreeLists();

} // namespace willfit
