// Which loops each back end can put in one kernel. From codegen/simd.py and codegen/cpp.py.
#pragma once

#include "Runtime/Compile/Inductor/Scheduler.h"

namespace willfit::inductor {

enum class Joining : uint8_t { None, SameLoops, OuterLoops, ColumnSums };

Joining joiningOnCuda(const Scheduler &scheduler, const Group &a, const Group &b);
/// `MixOrderReduction`, as in a norm's backward pass: the elements of a large, tall matrix that
/// one group reduces along its rows, and the other sums down its columns. Zero if there is none.
int64_t sharedMatrix(const Scheduler &scheduler, const Group &byRow, const Group &byColumn);

/// `isVertical` if `b` reads what `a` writes.
Joining joiningOnCpu(const Scheduler &scheduler, const Group &a, const Group &b, bool isVertical);
/// How many outer loops the two could share on the CPU.
size_t sharedDepth(const Group &a, const Group &b);

} // namespace willfit::inductor
