// A lowered graph: the buffers that were realized, and the step that writes each.
#pragma once

#include "Runtime/Compile/Inductor/Source.h"

namespace willfit::inductor {

struct Buffer;
struct Step;
using BufferId = Id<Buffer>;
using StepId = Id<Step>;

struct Load {
  BufferId buffer;
  /// To the buffer's elements row by row, whatever layout it comes to have.
  const Pattern *pattern;
  /// Stands for an offset: loads that differ in it read different places.
  uint64_t shift = 0;
  /// Its place depends on data.
  bool isIndirect = false;

  bool operator==(const Load &) const = default;
};

/// One scalar operation. Those with the same hash are computed once.
struct ScalarOp {
  uint64_t hash;
  NodeId node;
  /// It is the same at every position.
  bool isConstant = false;
};

/// The body of a loop, as far as Inductor's heuristics look at it.
struct Expression {
  SmallVector<Load, 3> loads;
  /// Sorted by hash.
  SmallVector<ScalarOp, 6> ops;
  /// The hash of its result.
  uint64_t value = 0;
  /// It has an `exp` or a `sigmoid`.
  bool isHeavy = false;

  size_t opCount() const { return loads.size() + ops.size(); }
  void add(const Load &load);
  void add(ScalarOp op);
  void addOps(NodeId node, size_t count);
};

struct Buffer {
  enum class Home : uint8_t {
    Input,
    /// The wrapper allocates it, so it may take a freed buffer's place.
    Wrapper,
    /// An extern kernel allocates it.
    Kernel,
    /// A slice of `owner`, which is a concatenation.
    Part,
    /// `owner`, after a step has written to it.
    Version,
    /// The results of a fallback, which has no memory but theirs.
    Tuple,
  };

  Home home;
  NodeId node;
  DType dtype;
  Dims shape;
  Dims strides = {};
  const Pattern *layout = nullptr;
  /// Its strides are not yet decided.
  bool isFlexible = false;
  bool isOutput = false;
  /// Inductor cannot tell that it is aligned, so no later buffer takes its place.
  bool isUnaligned = false;
  StepId writer = {};
  BufferId owner = {};

  /// How many elements its strides span.
  int64_t span() const;
  int64_t bytesOf(int64_t elements) const { return ((elements * info(dtype).bits) + 7) / 8; }
};

struct Step {
  enum class Form : uint8_t {
    Loops,
    /// Loops that write to places that depend on data.
    Scatter,
    /// A generated kernel that fuses with no other.
    Scan,
    Extern,
    /// Takes a result out of a tuple.
    Item,
    /// Marks a concatenation as complete.
    Join,
  };

  Form form;
  NodeId node;
  BufferId result;
  Dims ranges = {};
  Dims reduced = {};
  Expression body = {};
  /// What it needs all of.
  SmallVector<BufferId, 3> wholes = {};
  /// The version that it overwrites.
  BufferId overwrites = {};
  /// Its reduction runs along memory.
  bool isInner = false;
  /// If it is the first half of a split reduction, into how many parts.
  int64_t parts = 1;
};

struct Output {
  BufferId buffer;
  Dims strides;
};

struct Lowered {
  IdVector<BufferId, Buffer> buffers;
  IdVector<StepId, Step> steps;
  std::vector<Output> outputs;

  /// The buffer whose memory it is in.
  BufferId rootOf(BufferId id) const {
    while (buffers[id].owner)
      id = buffers[id].owner;
    return id;
  }
};

Lowered lower(Source &source);

} // namespace willfit::inductor
