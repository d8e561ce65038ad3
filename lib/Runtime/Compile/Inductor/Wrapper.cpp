// The allocations, calls and frees of Inductor's generated wrapper. From scheduler.py and
// codegen/wrapper.py.
//
// A freed buffer is kept for the next of its size and dtype, unless that would raise the estimated
// peak.
#include "Runtime/Compile/Inductor/Scheduler.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringExtras.h>

namespace willfit::inductor {
namespace {

/// Levels that can be raised, and asked for their highest, over a range.
class Levels {
public:
  explicit Levels(ArrayRef<int64_t> levels)
      : levels(levels), highest((levels.size() / Run) + 1), added(highest.size()) {
    for (auto [index, level] : llvm::enumerate(levels))
      highest[index / Run] = std::max(highest[index / Run], level);
  }

  /// Adds `bytes` from `begin` to before `end`, and gives the highest level there.
  int64_t raise(size_t begin, size_t end, int64_t bytes) {
    int64_t top = 0;
    while (begin < end) {
      size_t run = begin / Run;
      if (begin % Run == 0 && begin + Run <= end) {
        added[run] += bytes;
        top = std::max(top, highest[run] + added[run]);
        begin += Run;
      } else {
        highest[run] = std::max(highest[run], levels[begin] += bytes);
        top = std::max(top, levels[begin++] + added[run]);
      }
    }
    return top;
  }

private:
  static constexpr size_t Run = 64;
  std::vector<int64_t> levels;
  std::vector<int64_t> highest;
  std::vector<int64_t> added;
};

class WrapperWriter {
public:
  WrapperWriter(Module &module, const Scheduler &scheduler, ArrayRef<int64_t> estimate)
      : module(module), scheduler(scheduler), source(scheduler.source), lowered(scheduler.lowered),
        fates(planKernels(scheduler)), memories(lowered.buffers.size()), levels(estimate),
        peak(levels.raise(0, estimate.size(), 0)) {}

  fx::Schedule run() {
    std::vector<SmallVector<BufferId, 2>> dying = findLastUses();
    for (size_t index = 0; index < lowered.buffers.size(); ++index)
      if (const Buffer &buffer = lowered.buffers[BufferId(index)];
          buffer.home == Buffer::Home::Input)
        memories[BufferId(index)] = schedule.buffers.add({buffer.node, 0});
    for (auto [place, index] : llvm::enumerate(scheduler.order)) {
      const Group &group = scheduler.groups[index];
      Step::Form form = lowered.steps[group.steps[0]].form;
      bool isExtern = form == Step::Form::Extern || form == Step::Form::Item;
      if (isExtern)
        flush();
      now = place;
      if (form != Step::Form::Item && form != Step::Form::Join)
        emit(group);
      unfreed.append(dying[place]);
      // On the CPU, all the loops between two extern kernels are one function.
      if (isExtern || (form != Step::Form::Join && source.isCuda) ||
          arguments.size() > MostCpuArguments)
        flush();
    }
    flush();
    for (size_t index = 0; index < freedAfter.size(); ++index)
      if (freedAfter[index])
        schedule.launches[*freedAfter[index]].frees.emplace_back(index);
    for (auto [node, output] : llvm::zip(source.graph.outputs, lowered.outputs))
      schedule.outputs.push_back({memoryOf(output.buffer), typeOf(node, output.strides)});
    schedule.isChannelsLast = source.usesChannelsLast;
    return std::move(schedule);
  }

private:
  static constexpr size_t MostCpuArguments = 500;

  struct Freed {
    fx::BufferId memory;
    size_t place;
  };

  const Buffer &resultOf(StepId id) const { return lowered.buffers[lowered.steps[id].result]; }
  fx::BufferId memoryOf(BufferId id) const { return memories[lowered.rootOf(id)]; }

  /// The results of a fallback follow its tuple.
  SmallVector<BufferId, 3> itemsOf(BufferId tuple) const {
    SmallVector<BufferId, 3> items;
    for (size_t index = lowered.buffers[tuple].writer.index + 1;
         index < lowered.steps.size() && lowered.steps[StepId(index)].form == Step::Form::Item;
         ++index)
      items.push_back(lowered.steps[StepId(index)].result);
    return items;
  }

  std::vector<SmallVector<BufferId, 2>> findLastUses() const {
    std::vector<SmallVector<BufferId, 2>> dying(scheduler.order.size());
    std::vector<bool> isUsedLater(lowered.buffers.size());
    for (const Output &output : lowered.outputs)
      isUsedLater[lowered.rootOf(output.buffer).index] = true;
    for (size_t place = dying.size(); place-- > 0;) {
      auto use = [&](BufferId id) {
        if (id = lowered.rootOf(id); !isUsedLater[id.index])
          isUsedLater[dying[place].emplace_back(id).index] = true;
      };
      const Group &group = scheduler.groups[scheduler.order[place]];
      for (BufferId id : group.needs) {
        if (lowered.buffers[id].home == Buffer::Home::Tuple)
          llvm::for_each(itemsOf(id), use);
        else
          use(id);
      }
      for (StepId id : group.steps)
        use(lowered.steps[id].result);
    }
    return dying;
  }

  void emit(const Group &group) {
    for (StepId id : group.steps) {
      const Step &step = lowered.steps[id];
      if (resultOf(id).home == Buffer::Home::Tuple)
        llvm::for_each(itemsOf(step.result), [&](BufferId item) { allocate(item); });
      else if (!fates[step.result].isLocal)
        allocate(lowered.rootOf(step.result));
      for (const Dependency &read : scheduler.tasks[id].reads)
        if (read.form != Dependency::Form::Weak)
          pass(memoryOf(read.buffer));
      pass(memoryOf(step.result));
      pending.push_back(id);
    }
    // Each block of 16 rows or more leaves its column sums in a workspace, in f32.
    if (group.columnSums > 0) {
      int64_t rows = countOf(group.nests[0].outer);
      auto block = static_cast<int64_t>(
          std::bit_floor(static_cast<uint64_t>(rows / (8 * multiprocessors(source.target)))));
      launch.scratch = ceilDiv(rows, std::clamp<int64_t>(block, 16, 128)) *
                       (4 * group.columnSums * countOf(group.nests[0].reduced));
    }
    prefix = !source.isCuda                   ? "cpp"
             : !group.isReduction             ? "triton_poi"
             : isPersistent(scheduler, group) ? "triton_per"
                                              : "triton_red";
  }

  void pass(fx::BufferId memory) {
    if (memory && arguments.insert(memory.index).second &&
        !llvm::is_contained(launch.allocates, memory))
      launch.reads.push_back(memory);
  }

  static std::pair<unsigned, int64_t> reuseKey(const Buffer &buffer) {
    return {static_cast<unsigned>(buffer.dtype), buffer.span()};
  }

  void allocate(BufferId id) {
    fx::BufferId &memory = memories[id];
    if (!memory && fates[id].replaces)
      memory = memories[fates[id].replaces];
    if (memory)
      return;
    const Buffer &buffer = lowered.buffers[id];
    int64_t bytes = buffer.bytesOf(buffer.span());
    if (auto &freed = pool[reuseKey(buffer)];
        buffer.home == Buffer::Home::Wrapper && !freed.empty()) {
      size_t since = freed.back().place + 1;
      if (since == now || levels.raise(since, now, 0) + bytes <= peak) {
        levels.raise(since, now, bytes);
        memory = freed.pop_back_val().memory;
        freedAfter[memory.index].reset();
        return;
      }
    }
    memory = launch.allocates.emplace_back(schedule.buffers.add({buffer.node, sizeOf(buffer)}));
  }

  /// In terms of the batch and the dims, if it has the shape of one of its node's results.
  Size sizeOf(const Buffer &buffer) const {
    const fx::Node &node = source[buffer.node];
    int64_t bytes = buffer.bytesOf(buffer.span());
    for (const TensorType *type : node.type ? ArrayRef(node.type) : ArrayRef(node.results)) {
      if (!type || countOf(extentsOf(type->shape)) != countOf(buffer.shape))
        continue;
      Size dense = type->dtype == buffer.dtype ? type->bytes() : type->numel() * buffer.bytesOf(1);
      int64_t padding = dense.value() == 0 ? 0 : bytes - dense.value();
      return padding == 0 ? dense : padding > 0 ? dense + padding : bytes;
    }
    return bytes;
  }

  const TensorType *typeOf(NodeId id, const Dims &strides) const {
    const TensorType *type = source[id].type;
    const Facts &facts = source.facts[id];
    if (areSameStrides(facts.shape, strides, resultStrides(source[id], *type, false)))
      return type;
    // Axes of size 1 get the strides that they would have if the tensor were dense.
    Dims filled = strides;
    for (size_t axis = filled.size(); axis-- > 0;)
      if (facts.shape[axis] == 1 && filled[axis] == 0)
        filled[axis] = axis == 0 ? countOf(facts.shape) : 1;
    return &module.types.emplace_back(type->dtype, type->shape,
                                      Shape(filled.begin(), filled.end()));
  }

  /// Names the kernel after the operations that it stands for.
  void describeLaunch() {
    const Step &first = lowered.steps[pending.front()];
    launch.node = first.node;
    if (first.form == Step::Form::Extern) {
      launch.name = source[first.node].name;
      return;
    }
    int64_t largest = 0;
    for (StepId id : pending) {
      const Step &step = lowered.steps[id];
      launch.fused.push_back(step.node);
      for (ScalarOp op : step.body.ops)
        launch.fused.push_back(op.node);
      if (int64_t span = resultOf(id).span();
          span > std::exchange(largest, std::max(largest, span)))
        launch.node = step.node;
    }
    llvm::sort(launch.fused, [](NodeId a, NodeId b) { return a.index < b.index; });
    launch.fused.erase(std::unique(launch.fused.begin(), launch.fused.end()), launch.fused.end());
    SmallVector<StringRef> names;
    for (NodeId id : launch.fused)
      if (const Operation *origin = source[id].origin;
          origin && !llvm::is_contained(names, origin->info.name))
        names.push_back(origin->info.name);
    llvm::sort(names);
    names.insert(names.begin(), {prefix, "fused"});
    launch.name = module.strings.save(llvm::join(names, "_"));
  }

  void flush() {
    if (!pending.empty()) {
      describeLaunch();
      schedule.launches.push_back(std::exchange(launch, {}));
      pending.clear();
      arguments.clear();
    }
    freedAfter.resize(schedule.buffers.size());
    for (BufferId id : unfreed) {
      fx::BufferId memory = memories[id];
      if (!memory || fates[id].isReplaced)
        continue;
      freedAfter[memory.index] = schedule.launches.size() - 1;
      if (StepId writer = lowered.buffers[id].writer;
          writer && scheduler.tasks[writer].isLive && !lowered.buffers[id].isUnaligned)
        pool[reuseKey(lowered.buffers[id])].push_back({memory, now});
    }
    unfreed.clear();
  }

  Module &module;
  const Scheduler &scheduler;
  const Source &source;
  const Lowered &lowered;
  IdVector<BufferId, Fate> fates;
  IdVector<BufferId, fx::BufferId> memories;
  Levels levels;
  int64_t peak;
  /// The place in the order.
  size_t now = 0;
  llvm::DenseMap<std::pair<unsigned, int64_t>, SmallVector<Freed, 2>> pool;
  /// For each of the schedule's buffers, a launch.
  std::vector<std::optional<size_t>> freedAfter;
  fx::Schedule schedule;

  // The launch that is being put together.
  fx::Launch launch;
  StringRef prefix;
  SmallVector<StepId> pending;
  llvm::SmallDenseSet<uint32_t, 16> arguments;
  SmallVector<BufferId> unfreed;
};

} // namespace

fx::Schedule writeWrapper(Module &module, const Scheduler &scheduler, ArrayRef<int64_t> estimate) {
  return WrapperWriter(module, scheduler, estimate).run();
}

} // namespace willfit::inductor
