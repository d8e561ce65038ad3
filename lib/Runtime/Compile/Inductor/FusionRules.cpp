#include "Runtime/Compile/Inductor/FusionRules.h"

namespace willfit::inductor {

constexpr size_t MostFusedSideBySideOnCpu = 16;

/// Whether the loops can be cut so that the inner ones run `length` times.
static bool splitsAt(ArrayRef<int64_t> loops, int64_t length) {
  for (int64_t size : llvm::reverse(loops)) {
    if (size % length == 0 || length % size != 0)
      return size % length == 0;
    length /= size;
  }
  return length == 1;
}

int64_t sharedMatrix(const Scheduler &scheduler, const Group &byRow, const Group &byColumn) {
  if (!scheduler.source.isCuda || !byRow.isReduction || !byColumn.isReduction ||
      byColumn.columnSums > 0)
    return 0;
  int64_t rows = countOf(byRow.nests[0].outer);
  int64_t columns = countOf(byRow.nests[0].reduced);
  if (rows < 4096 || rows < 2 * columns || columns > 16384 || rows * columns < (5 << 20))
    return 0;
  auto sumsColumns = [&](StepId id) {
    const Step &step = scheduler.lowered.steps[id];
    StringRef name = scheduler.source[step.node].name;
    return step.reduced.empty() ||
           ((name == "sum" || name == "mean") && countOf(step.ranges) == columns * step.parts &&
            countOf(step.reduced) == (rows + step.parts - 1) / step.parts);
  };
  auto readsAll = [&](const Dependency *each) {
    return each->pattern && each->pattern->reach() >= rows * columns;
  };
  auto isShared = [&](const Dependency *each) {
    return readsAll(each) && each->pattern->at(1) == 1 &&
           llvm::any_of(byColumn.touched, [&](const Dependency *other) {
             return other->buffer == each->buffer && readsAll(other);
           });
  };
  return llvm::all_of(byColumn.steps, sumsColumns) && llvm::any_of(byRow.touched, isShared)
             ? rows * columns
             : 0;
}

Joining joiningOnCuda(const Scheduler &scheduler, const Group &a, const Group &b) {
  if (a.isReduction && !b.isReduction)
    return joiningOnCuda(scheduler, b, a);
  int64_t count = countOf(a.nests[0].outer);
  int64_t rows = countOf(b.nests[0].outer);
  int64_t length = countOf(b.nests[0].reduced);
  bool fits = count == rows;
  if (a.isReduction)
    fits &= countOf(a.nests[0].reduced) == length;
  else if (!b.isReduction)
    fits &= a.tile == 0 || b.tile == 0 || a.tile == b.tile;
  else if (count == rows * length)
    fits = (a.tile == 0 || a.tile == length) && llvm::all_of(a.steps, [&](StepId id) {
             return splitsAt(scheduler.tasks[id].loops.outer, length);
           });
  return fits ? Joining::SameLoops : Joining::None;
}

static bool haveSameLoopsOnCpu(const Scheduler &scheduler, const Group &a, const Group &b) {
  if (a.nests.size() > 1 || b.nests.size() > 1)
    return false;
  const Nest &first = a.nests[0];
  const Nest &second = b.nests[0];
  Dims all = second.outer;
  all.append(second.reduced);
  if (a.isReduction ? first.outer == second.outer && first.reduced == second.reduced
                    : first.outer == all)
    return true;
  // A lone step whose loops merged into one can take them apart again.
  const Group &flat = first.outer.size() < second.outer.size() ? a : b;
  auto hasItsShape = [&](StepId id) {
    return scheduler.lowered.steps[id].ranges == scheduler.lowered.steps[flat.steps[0]].ranges;
  };
  return !a.isReduction && !b.isReduction && flat.nests[0].outer.size() == 1 &&
         flat.steps.size() == 1 && llvm::all_of(a.steps, hasItsShape) &&
         llvm::all_of(b.steps, hasItsShape);
}

size_t sharedDepth(const Group &a, const Group &b) {
  ArrayRef<int64_t> first = a.nests.back().outer;
  ArrayRef<int64_t> second = b.nests.front().outer;
  if (a.sharedDepth != 0 && b.sharedDepth != 0)
    return a.sharedDepth == b.sharedDepth ? a.sharedDepth : 0;
  size_t depth = std::min(first.size(), second.size());
  size_t known = std::max(a.sharedDepth, b.sharedDepth);
  return first.take_front(depth) == second.take_front(depth) && (known == 0 || known == depth)
             ? depth
             : 0;
}

Joining joiningOnCpu(const Scheduler &scheduler, const Group &a, const Group &b, bool isVertical) {
  bool isAllowed =
      isVertical ? !a.isReduction : a.steps.size() + b.steps.size() <= MostFusedSideBySideOnCpu;
  if (isAllowed && haveSameLoopsOnCpu(scheduler, a, b))
    return Joining::SameLoops;
  return isVertical && sharedDepth(a, b) > 0 ? Joining::OuterLoops : Joining::None;
}

} // namespace willfit::inductor
