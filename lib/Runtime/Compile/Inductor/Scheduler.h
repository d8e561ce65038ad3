// What Inductor's scheduler works on: the steps with their loops and dependencies, and the groups
// that they are fused into.
#pragma once

#include "Runtime/Compile/Inductor/Loops.h"

namespace willfit::inductor {

struct Dependency {
  enum class Form : uint8_t {
    Direct,
    Indirect,
    Whole,
    /// It only orders a write after another step's read.
    Weak,
  };

  BufferId buffer;
  Form form;
  /// From the loops to memory. Null if it is whole or weak.
  const Pattern *pattern = nullptr;
  uint64_t shift = 0;
  /// Equal for those that touch the same places in the same order.
  uint64_t places = 0;
  /// On CUDA, where loops are merged only after fusion, this also needs the same loops.
  uint64_t key = 0;
  int64_t bytes = 0;
};

struct Nest {
  /// From the outermost in. No size is 1.
  Dims outer;
  Dims reduced;
};

struct Task {
  bool isLive = false;
  Nest loops;
  SmallVector<Dependency, 4> reads;
  Dependency write;
  /// On CUDA, the length of a row of its tiles if it transposes; otherwise zero.
  int64_t tile = 0;
  uint32_t order = 0;
  uint32_t group = 0;
  /// Which of its group's nests it is in.
  uint32_t nest = 0;
};

struct Group {
  /// Empty once it has been fused into another.
  SmallVector<StepId, 2> steps;
  /// On the CPU, several nests may share their outermost `sharedDepth` loops.
  SmallVector<Nest, 1> nests;
  size_t sharedDepth = 0;
  /// Its reads and writes, sorted by key.
  SmallVector<const Dependency *, 6> touched;
  /// What it needs from outside, sorted.
  SmallVector<BufferId, 4> needs;
  uint32_t first = 0;
  uint32_t last = 0;
  int64_t tile = 0;
  bool isFusable = false;
  bool isReduction = false;
  /// How many sums down columns share its pass along the rows, on CUDA.
  int64_t columnSums = 0;
};

struct Scheduler {
  Scheduler(Source &source, const Lowered &lowered);

  /// Puts the outer loops in the given order.
  void permuteLoops(StepId id, const Axes &outer, const Axes &reduced);
  /// After its steps, or their loops, have changed.
  void refresh(uint32_t index);
  /// The group that writes it, if one does.
  std::optional<uint32_t> groupOf(BufferId id) const {
    StepId writer = lowered.buffers[id].writer;
    return writer ? std::optional(tasks[writer].group) : std::nullopt;
  }

  Source &source;
  const Lowered &lowered;
  IdVector<StepId, Task> tasks;
  /// The live steps that depend on each buffer, each once.
  IdVector<BufferId, SmallVector<StepId, 2>> users;
  std::vector<Group> groups;
  /// Of the groups that remain.
  std::vector<uint32_t> order;

private:
  void findLive();
  void addDependencies(StepId id);
  void chooseLoops(StepId id);
  void describe(Dependency &dependency, const Nest &loops);
};

/// Visits `roots` in turn, each after what `before` lists for it.
std::vector<uint32_t> postOrder(ArrayRef<uint32_t> roots, size_t count,
                                function_ref<void(uint32_t, SmallVector<uint32_t> &)> before);

void fuse(Scheduler &scheduler);
/// Inductor's own estimate of the memory in use at each group of the order.
std::vector<int64_t> reorderForPeakMemory(Scheduler &scheduler);

struct Fate {
  /// The operand that it is written over.
  BufferId replaces;
  bool isReplaced = false;
  /// It never reaches memory.
  bool isLocal = false;
};

IdVector<BufferId, Fate> planKernels(const Scheduler &scheduler);
/// Whether a Triton kernel holds all of a row at once, in place of looping over it.
bool isPersistent(const Scheduler &scheduler, const Group &group);

fx::Schedule writeWrapper(Module &module, const Scheduler &scheduler, ArrayRef<int64_t> estimate);

} // namespace willfit::inductor
