// What happens to buffers within each generated kernel. One that the kernel alone uses takes no
// memory, and a result may be written over an operand that nothing later reads.
#include "Runtime/Compile/Inductor/Scheduler.h"

namespace willfit::inductor {

bool isPersistent(const Scheduler &scheduler, const Group &group) {
  auto isPlain = [](const Dependency &read) {
    return read.pattern &&
           llvm::all_of(read.pattern->digits, [](Digit digit) { return digit.stride <= 1; });
  };
  bool isInner = llvm::all_of(group.steps, [&](StepId id) {
    const Step &step = scheduler.lowered.steps[id];
    return step.reduced.empty() || step.isInner || llvm::all_of(scheduler.tasks[id].reads, isPlain);
  });
  return group.columnSums > 0 || countOf(group.nests[0].reduced) <= (isInner ? 1024 : 64);
}

namespace {

class KernelPlanner {
public:
  explicit KernelPlanner(const Scheduler &scheduler)
      : scheduler(scheduler), lowered(scheduler.lowered), isCuda(scheduler.source.isCuda),
        fates(lowered.buffers.size()), isDone(lowered.steps.size()) {}

  IdVector<BufferId, Fate> run() {
    for (uint32_t index : scheduler.order) {
      const Group &group = scheduler.groups[index];
      for (StepId id : group.steps)
        fates[lowered.steps[id].result].isLocal = group.nests.size() > 1 && isRowBuffer(id, group);
      if (group.isFusable)
        planKernel(group);
      for (StepId id : group.steps)
        isDone[id.index] = true;
    }
    return std::move(fates);
  }

private:
  const Buffer &resultOf(StepId id) const { return lowered.buffers[lowered.steps[id].result]; }

  /// Under shared outer loops, the CPU keeps only one row of what stays within them.
  bool isRowBuffer(StepId id, const Group &group) const {
    const Step &step = lowered.steps[id];
    const Task &task = scheduler.tasks[id];
    auto staysInside = [&](StepId user) { return scheduler.tasks[user].group == task.group; };
    auto hasOneInnerLoop = [&](const Nest &nest) {
      return nest.outer.size() + nest.reduced.size() == group.sharedDepth + 1;
    };
    const Buffer &buffer = resultOf(id);
    return step.reduced.empty() && buffer.home == Buffer::Home::Wrapper && !buffer.isOutput &&
           llvm::all_of(group.nests, hasOneInnerLoop) && task.write.pattern->digits.size() == 1 &&
           buffer.layout == task.write.pattern &&
           llvm::all_of(scheduler.users[step.result], staysInside);
  }

  /// For each step, a bit for each earlier one of the group that it depends on.
  SmallVector<uint64_t> ancestorsWithin(const Group &group) const {
    SmallVector<uint64_t> ancestors;
    for (StepId id : group.steps) {
      uint64_t mask = 0;
      for (const Dependency &read : scheduler.tasks[id].reads)
        if (size_t at = placeIn(group, lowered.buffers[read.buffer].writer); at < ancestors.size())
          mask |= ancestors[at] | (uint64_t{1} << at);
      ancestors.push_back(mask);
    }
    return ancestors;
  }

  static size_t placeIn(const Group &group, StepId id) {
    return llvm::find(group.steps, id) - group.steps.begin();
  }

  /// Which loop each step is in, so that what one leaves for another goes through memory. Zero for
  /// a value that lasts for the whole kernel.
  SmallVector<size_t> loopsOf(const Group &group, ArrayRef<uint64_t> ancestors) const {
    SmallVector<size_t> loops;
    bool hasLoops = isCuda && group.isReduction && !isPersistent(scheduler, group);
    size_t loop = 1;
    uint64_t unfinished = 0;
    for (auto [at, id] : llvm::enumerate(group.steps)) {
      const Task &task = scheduler.tasks[id];
      bool reduces = !lowered.steps[id].reduced.empty();
      bool isOutside = !reduces && countOf(task.loops.outer) == countOf(group.nests[0].outer);
      if (isOutside || (ancestors[at] & unfinished) != 0) {
        ++loop;
        unfinished = 0;
      }
      unfinished |= reduces ? uint64_t{1} << at : 0;
      loops.push_back(!isCuda ? task.nest + 1 : hasLoops && !isOutside ? loop : 0);
    }
    return loops;
  }

  void planKernel(const Group &group) {
    SmallVector<uint64_t> ancestors = ancestorsWithin(group);
    SmallVector<size_t> loops = loopsOf(group, ancestors);
    for (auto [at, id] : llvm::enumerate(group.steps)) {
      BufferId result = lowered.steps[id].result;
      if (lowered.buffers[result].home != Buffer::Home::Wrapper || fates[result].isLocal)
        continue;
      for (const Dependency &read : scheduler.tasks[id].reads) {
        if (mayOverwrite(group, id, ancestors[at], read)) {
          fates[result].replaces = read.buffer;
          fates[read.buffer].isReplaced = true;
          break;
        }
      }
    }
    for (auto [at, id] : llvm::enumerate(group.steps)) {
      const Step &step = lowered.steps[id];
      bool lasts = loops[at] == 0 || (isCuda && !step.reduced.empty());
      auto needsNoMemory = [&, loop = loops[at]](StepId user) {
        size_t other = placeIn(group, user);
        return other < loops.size() && lowered.steps[user].overwrites != step.result &&
               (lasts || loops[other] == loop);
      };
      Fate &fate = fates[step.result];
      fate.isLocal |= resultOf(id).home == Buffer::Home::Wrapper && !resultOf(id).isOutput &&
                      (!fate.replaces || fates[fate.replaces].isLocal) &&
                      llvm::all_of(scheduler.users[step.result], needsNoMemory);
    }
  }

  /// `decide_inplace_update`.
  bool mayOverwrite(const Group &group, StepId id, uint64_t ancestors,
                    const Dependency &read) const {
    const Buffer &input = lowered.buffers[read.buffer];
    const Buffer &result = resultOf(id);
    const Dependency &write = scheduler.tasks[id].write;
    bool isOwn = input.home == Buffer::Home::Input
                     ? scheduler.source[input.node].isDonated
                     : !input.owner && lowered.steps[input.writer].form != Step::Form::Join;
    if (!isOwn || input.isOutput || fates[read.buffer].isReplaced || fates[read.buffer].isLocal ||
        read.form != Dependency::Form::Direct || read.shift != 0 || input.dtype != result.dtype ||
        read.pattern != write.pattern || result.span() > input.span() ||
        result.span() * 20 < input.span() * 19)
      return false;
    return llvm::all_of(scheduler.users[read.buffer], [&](StepId user) {
      size_t at = placeIn(group, user);
      if (at == group.steps.size())
        return isDone[user.index] && lowered.steps[user].overwrites != read.buffer;
      return (user == id || (ancestors >> at & 1) != 0) &&
             llvm::all_of(scheduler.tasks[user].reads, [&](const Dependency &other) {
               return other.buffer != read.buffer || other.places == read.places;
             });
    });
  }

  const Scheduler &scheduler;
  const Lowered &lowered;
  bool isCuda;
  IdVector<BufferId, Fate> fates;
  std::vector<bool> isDone;
};

} // namespace

IdVector<BufferId, Fate> planKernels(const Scheduler &scheduler) {
  return KernelPlanner(scheduler).run();
}

} // namespace willfit::inductor
