// A tensor is a slot, which holds one variable after another. A write through a view rebuilds each
// tensor above that view, and the other views are taken again when they are next read.
#pragma once

#include "Ops/Core/Derivative.h"
#include "Runtime/Compile/Aot/Attention.h"
#include "Runtime/Compile/Aot/Decompositions.h"
#include "Runtime/Compile/Aot/Trace.h"

#include <llvm/ADT/DenseSet.h>

namespace willfit::aot {

struct Traced {
  Term value;
  bool needsGradient = false;
  Term gradient = {};
};

using Variables = SmallVector<Traced *, 3>;

struct Slot {
  Traced *variable;
  /// For a view: what it is of, and which result of which operation.
  Slot *parent = nullptr;
  const Operation *view = nullptr;
  size_t piece = 0;
  /// For a view, its root's count when `variable` was right.
  uint32_t writes = 0;
  std::optional<size_t> input = {};

  Slot &root() {
    Slot *slot = this;
    while (slot->parent)
      slot = slot->parent;
    return *slot;
  }
};

/// The tensors of one graph, by value.
struct Scope {
  explicit Scope(const Graph &graph) : graph(graph) {}

  const Graph &graph;
  llvm::DenseMap<uint32_t, Slot *> slots;
};

struct Recorded {
  const Operation *operation;
  /// The operation of the forward graph that it is, or is part of a replacement for.
  const Operation *source;
  Variables operands;
  Variables results;
  GradientRule rule;
};

class Tracer {
public:
  Tracer(Joint &joint, const Regions &regions, const Kernels &kernels, const Setup &setup)
      : joint(joint), regions(regions), forward{joint.module.forward},
        builder(joint.module, scratch, kernels), fusesAttention(setup.options.usesInductor) {
    builder.modes.autocast = setup.autocast;
  }

  std::vector<TracedOutput> run(const Region &region, ArrayRef<bool> needsGradient);

private:
  Traced *define(Term value, bool needsGradient) {
    return &variables.emplace_back(Traced{value, needsGradient});
  }
  Slot *bind(Scope &scope, ValueId value, Slot slot) {
    return scope.slots[value.index] = &slots.emplace_back(slot);
  }
  Slot *addPrimal(ValueId value, bool needsGradient);
  void follow(Scope &scope, const Operation &operation);
  Variables apply(const Scope &scope, const Operation &operation, const Variables &operands,
                  bool isTracked);
  Term unpacked(Term weight, const Operation &user, const TensorType &result);
  Traced *read(const Scope &scope, Slot &slot);
  void write(Slot &slot, Traced *variable);
  Traced *rebuilt(const Slot &view);
  Tensor standIn(Scope &scope, Traced *variable);
  void followScratch(Scope &scope);
  void replaceByAttention(const Operation &product, const WrittenAttention &attention);
  void differentiate(const Recorded &recorded);
  Terms traceDerivative(const Recorded &recorded);

  Joint &joint;
  const Regions &regions;
  Scope forward;
  /// Where derivatives emit their operations.
  Graph scratch;
  Builder builder;
  bool fusesAttention;
  std::deque<Traced> variables;
  std::deque<Slot> slots;
  std::vector<Recorded> tape;
  /// How many operations each call has had at each place in the source.
  llvm::DenseMap<std::pair<uint32_t, uint32_t>, uint32_t> countAt;
  llvm::DenseSet<uint32_t> replacedProducts;
  bool isInBackward = false;
};

} // namespace willfit::aot
