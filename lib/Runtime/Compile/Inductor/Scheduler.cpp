#include "Runtime/Compile/Inductor/Scheduler.h"

namespace willfit::inductor {

Scheduler::Scheduler(Source &source, const Lowered &lowered)
    : source(source), lowered(lowered), tasks(lowered.steps.size()), users(lowered.buffers.size()) {
  findLive();
  groups.reserve(lowered.steps.size());
  for (size_t index = 0; index < lowered.steps.size(); ++index) {
    StepId id(index);
    Task &task = tasks[id];
    if (!task.isLive)
      continue;
    const Step &step = lowered.steps[id];
    task.order = task.group = order.emplace_back(groups.size());
    addDependencies(id);
    Group &group = groups.emplace_back();
    group.steps = {id};
    group.first = group.last = task.order;
    group.isFusable = step.form == Step::Form::Loops || step.form == Step::Form::Scatter;
    group.isReduction = !step.reduced.empty();
    if (group.isFusable)
      chooseLoops(id);
    group.nests = {task.loops};
    refresh(task.group);
  }
}

void Scheduler::findLive() {
  auto keep = [&](BufferId id) {
    if (StepId writer = id ? lowered.buffers[id].writer : StepId())
      tasks[writer].isLive = true;
  };
  for (size_t index = lowered.steps.size(); index-- > 0;) {
    const Step &step = lowered.steps[StepId(index)];
    if (lowered.buffers[step.result].isOutput ||
        lowered.buffers[lowered.rootOf(step.result)].home == Buffer::Home::Input)
      keep(step.result);
    if (!tasks[StepId(index)].isLive)
      continue;
    keep(step.overwrites);
    llvm::for_each(step.wholes, keep);
    for (const Load &load : step.body.loads)
      keep(load.buffer);
  }
}

void Scheduler::addDependencies(StepId id) {
  using Form = Dependency::Form;
  const Step &step = lowered.steps[id];
  Task &task = tasks[id];
  for (const Load &load : step.body.loads)
    task.reads.push_back(
        {load.buffer, load.isIndirect ? Form::Indirect : Form::Direct,
         source.patterns.compose(lowered.buffers[load.buffer].layout, load.pattern), load.shift});
  for (BufferId whole : step.wholes)
    task.reads.push_back({whole, Form::Whole});
  if (step.overwrites) {
    task.reads.push_back({step.overwrites, Form::Whole});
    for (StepId reader : users[step.overwrites])
      task.reads.push_back({lowered.steps[reader].result, Form::Weak});
  }
  for (Dependency &read : task.reads) {
    if (users[read.buffer].empty() || users[read.buffer].back() != id)
      users[read.buffer].push_back(id);
    if (!read.pattern || step.form == Step::Form::Scan)
      describe(read, {});
  }
  task.write = {step.result, Form::Whole};
  describe(task.write, {});
}

void Scheduler::describe(Dependency &dependency, const Nest &loops) {
  const Buffer &buffer = lowered.buffers[dependency.buffer];
  dependency.key = mix(dependency.buffer.index, static_cast<uint64_t>(dependency.form));
  dependency.bytes =
      dependency.form == Dependency::Form::Weak
          ? 1
          : buffer.bytesOf(dependency.form == Dependency::Form::Direct ? dependency.pattern->reach()
                                                                       : countOf(buffer.shape));
  if (!dependency.pattern)
    return;
  const Pattern *trimmed = source.patterns.trimmed(dependency.pattern);
  dependency.key = dependency.places = mix(dependency.key + dependency.shift, trimmed->hash);
  if (!source.isCuda)
    return;
  int64_t left = 1;
  for (const Digit &digit : trimmed->digits)
    left *= digit.size;
  for (int64_t size : llvm::concat<const int64_t>(loops.outer, loops.reduced))
    if (std::exchange(left, left / size) > 1)
      dependency.key = mix(dependency.key, size);
}

void Scheduler::permuteLoops(StepId id, const Axes &outer, const Axes &reduced) {
  Task &task = tasks[id];
  Nest before = std::exchange(task.loops, {});
  Dims domain = before.outer;
  domain.append(before.reduced);
  Dims strides = rowMajorStrides(domain);
  Dims shape;
  Dims moved;
  auto place = [&](const Axes &axes, size_t first, Dims &loops) {
    for (int axis : llvm::reverse(axes)) {
      if (domain[first + axis] == 1)
        continue;
      loops.push_back(shape.emplace_back(domain[first + axis]));
      moved.push_back(strides[first + axis]);
    }
  };
  place(outer, 0, task.loops.outer);
  place(reduced, before.outer.size(), task.loops.reduced);
  const Pattern *permutation = source.patterns.strided(shape, moved);
  task.tile = 0;
  auto update = [&](Dependency &dependency) {
    if (!dependency.pattern)
      return;
    if (permutation->digits.size() > 1)
      dependency.pattern = source.patterns.compose(dependency.pattern, permutation);
    describe(dependency, task.loops);
    if (!source.isCuda || !before.reduced.empty() || dependency.pattern->reach() != countOf(shape))
      return;
    Dims hints = dependency.pattern->strideHints(shape);
    if (auto *unit = llvm::find(hints, 1); unit != hints.end() && unit + 1 != hints.end())
      task.tile = countOf(ArrayRef(shape).drop_front(unit + 1 - hints.begin()));
  };
  llvm::for_each(task.reads, update);
  update(task.write);
}

/// Merges neighbours that every access steps through as one.
static Dims mergeLoops(const Dims &loops, ArrayRef<Dims> accesses, size_t first) {
  Dims merged;
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    if (axis > 0 && llvm::all_of(accesses, [&](const Dims &strides) {
          return strides[first + axis - 1] == strides[first + axis] * loops[axis];
        }))
      merged.back() *= loops[axis];
    else
      merged.push_back(loops[axis]);
  }
  return merged;
}

/// `simplify_and_reorder`.
void Scheduler::chooseLoops(StepId id) {
  const Step &step = lowered.steps[id];
  Task &task = tasks[id];
  task.loops = {step.ranges, step.reduced};
  Dims domain = step.ranges;
  domain.append(step.reduced);
  if (step.form == Step::Form::Loops) {
    Dims strides = lowered.buffers[step.result].strides;
    strides.resize(domain.size(), 0);
    task.write = {step.result, Dependency::Form::Direct, source.patterns.strided(domain, strides)};
  }
  auto hints = [&] {
    SmallVector<Dims, 6> accesses;
    if (task.write.pattern && domain.size() > 1)
      accesses.push_back(task.write.pattern->strideHints(domain));
    for (const Dependency &read : task.reads)
      if (read.pattern && domain.size() > 1)
        accesses.push_back(read.pattern->strideHints(domain));
    return accesses;
  };
  SmallVector<Dims, 6> accesses = hints();
  permuteLoops(id, pickLoopOrder(accesses, step.ranges),
               pickLoopOrder(accesses, step.reduced, step.ranges.size()));
  if (source.isCuda)
    return;
  domain = task.loops.outer;
  domain.append(task.loops.reduced);
  accesses = hints();
  task.loops = {mergeLoops(task.loops.outer, accesses, 0),
                mergeLoops(task.loops.reduced, accesses, task.loops.outer.size())};
}

void Scheduler::refresh(uint32_t index) {
  Group &group = groups[index];
  group.touched.clear();
  group.needs.clear();
  group.tile = 0;
  for (StepId id : group.steps) {
    const Task &task = tasks[id];
    group.tile = std::max(group.tile, task.tile);
    group.touched.push_back(&task.write);
    for (const Dependency &read : task.reads) {
      group.touched.push_back(&read);
      if (groupOf(read.buffer) != index)
        group.needs.push_back(read.buffer);
    }
  }
  llvm::sort(group.touched, [](const auto *a, const auto *b) { return a->key < b->key; });
  group.touched.erase(std::unique(group.touched.begin(), group.touched.end(),
                                  [](const auto *a, const auto *b) { return a->key == b->key; }),
                      group.touched.end());
  llvm::sort(group.needs, [](BufferId a, BufferId b) { return a.index < b.index; });
  group.needs.erase(std::unique(group.needs.begin(), group.needs.end()), group.needs.end());
}

std::vector<uint32_t> postOrder(ArrayRef<uint32_t> roots, size_t count,
                                function_ref<void(uint32_t, SmallVector<uint32_t> &)> before) {
  std::vector<uint32_t> result;
  std::vector<bool> isSeen(count);
  // Each entry says whether what comes before it has been visited.
  std::vector<std::pair<uint32_t, bool>> stack;
  for (uint32_t root : llvm::reverse(roots))
    stack.emplace_back(root, false);
  SmallVector<uint32_t> earlier;
  while (!stack.empty()) {
    auto [index, isReady] = stack.back();
    stack.pop_back();
    if (isReady)
      result.push_back(index);
    if (isSeen[index])
      continue;
    isSeen[index] = true;
    stack.emplace_back(index, true);
    earlier.clear();
    before(index, earlier);
    for (uint32_t each : llvm::reverse(earlier))
      if (!isSeen[each])
        stack.emplace_back(each, false);
  }
  return result;
}

} // namespace willfit::inductor
