// For each ready node, latest first: run its derivative, fit each gradient to its input, drop the
// incoming gradients, drop the saved tensors, and only then add the results into the next nodes.
// Whether an addition can reuse a buffer depends on who else holds it, so handles are moved and
// dropped exactly where PyTorch moves and drops its own.
#include "Autograd/Engine.h"

#include "Ops/Operators.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/Support/SaveAndRestore.h>

#include <queue>

namespace willfit::autograd {
namespace {

using Tensors = SmallVector<Tensor, 3>;

class Engine {
public:
  /// Without `gradients`, it stores none, and captures those of the call's inputs.
  Engine(Builder &builder, Tape &tape, const BackwardCall &call, Gradients *gradients, Hooks &hooks)
      : builder(builder), tape(tape), call(call), gradients(gradients), hooks(hooks),
        captured(call.inputs.size()) {}
  Tape::Variables run();

private:
  Tensors seed(Node &start);
  void plan(Node &start);
  bool reaches(const Edge &edge) const {
    return edge.node && (call.inputs.empty() || needed.contains(edge.node.get()) ||
                         targets.contains(edge.node.get()));
  }
  bool runs(const Node &node) const { return call.inputs.empty() || needed.contains(&node); }
  void capture(const Node &node);
  Tensors applyDerivative(Node &node, ArrayRef<Tensor> grads);
  Tensors applyOnView(Node &node);
  Tensors apply(Node &node);
  void splitLikeForward(const Operation &operation, ArrayRef<Tensor> results, size_t firstStorage,
                        size_t firstOperation);
  void storeGradient(Tensor &stored, const Tensor &leaf, Tensor gradient);
  void accumulate(Tensor &buffer, Tensor gradient);
  void followReentry(Node &node);

  Builder &builder;
  Tape &tape;
  const BackwardCall &call;
  Gradients *gradients;
  Hooks &hooks;
  /// For the node of each of the call's inputs: which input it is, and its slot.
  llvm::DenseMap<const Node *, SmallVector<std::pair<size_t, uint32_t>, 1>> targets;
  /// The nodes that have to run for the sake of those.
  llvm::DenseSet<const Node *> needed;
  Tape::Variables captured;
  /// The gradients that go back to earlier stages.
  Tensors outgoing;
  /// The reentrant checkpoint that is running, its outputs and their gradients.
  std::shared_ptr<Checkpoint> reentered;
  SmallVector<Tensor> heldByReentry;
};

Tensors Engine::applyDerivative(Node &node, ArrayRef<Tensor> grads) {
  const Operation &operation = *node.operation;
  if (node.isSpent)
    fail(Diag::OverwrittenForBackward,
         "an earlier backward pass freed what `{}` saved; give that pass `retain_graph=True`, or "
         "`detach()` what is kept from it",
         operation.info.name);
  Backward backward(builder, operation, builder.module.forward);
  backward.grads.assign(grads);
  backward.grads.resize(operation.results.size());
  backward.savedInputs.resize(operation.operands.size());
  backward.savedResults.resize(operation.results.size());
  backward.gradients.resize(operation.operands.size());
  for (const Edge &edge : node.next)
    backward.needed.push_back(reaches(edge));
  for (const SavedTensor &saved : node.saved)
    (saved.isResult ? backward.savedResults : backward.savedInputs)[saved.position] =
        tape.unpack(saved, operation);
  if (llvm::is_contained(backward.needed, true))
    operation.info.derivative->rule(backward);
  return std::move(backward.gradients);
}

/// PyTorch's CopySlices: the base's gradient is copied, and the view's part of it replaced.
Tensors Engine::applyOnView(Node &node) {
  const TensorType &viewType = builder.module.forward.typeOf(node.operation->results[0]);
  Tensor whole = Kernel({"copy_slices"}, node.grads[0]).make(node.baseType->like());
  Tensors results = applyDerivative(
      node, Kernel({"clone", OpClass::Pointwise}, whole).make({viewType.dtype, viewType.shape}));
  if (results[0])
    results[0] = Kernel({"copy", OpClass::Pointwise}, {whole, results[0]}).overwrite();
  return results;
}

/// Under tensor parallelism, a gradient is split as its tensor is, and so is a temporary of its
/// size.
void Engine::splitLikeForward(const Operation &operation, ArrayRef<Tensor> results,
                              size_t firstStorage, size_t firstOperation) {
  const Graph &forward = builder.module.forward;
  auto values = llvm::concat<const ValueId>(operation.results, operation.operands);
  auto shardsOf = [&](ValueId value) { return value ? forward.storageOf(value).shards : 1; };
  if (llvm::all_of(values, [&](ValueId value) { return shardsOf(value) == 1; }))
    return;
  for (Storage &storage : llvm::drop_begin(builder.graph.storages, firstStorage)) {
    if (storage.role != Role::Temporary)
      continue;
    Size elements = builder.graph.typeOf(storage.firstValue).numel();
    const Tensor *gradient = llvm::find_if(
        results, [&](const Tensor &each) { return each && &builder.storageOf(each) == &storage; });
    auto alike = llvm::find_if(values, [&](ValueId value) {
      return value && forward.typeOf(value).numel().identical(elements);
    });
    if (gradient != results.end())
      storage.split(shardsOf(operation.operands[gradient - results.begin()]));
    else if (alike != values.end())
      storage.split(shardsOf(*alike));
  }
  for (Operation &made : llvm::drop_begin(builder.graph.operations, firstOperation))
    if (made.call == operation.call && made.info.has(trait::IsBackwardKernel) &&
        !made.results.empty())
      made.scratch = floorDiv(made.scratch, builder.graph.storageOf(made.results[0]).shards);
}

/// A reentrant checkpoint holds its inputs, its outputs and their gradients until it is through.
void Engine::followReentry(Node &node) {
  if (node.reentered == reentered) {
    node.reentered = nullptr;
    return;
  }
  heldByReentry.clear();
  reentered = std::move(node.reentered);
  if (!reentered)
    return;
  heldByReentry = tape.reenter(*reentered);
  heldByReentry.append(node.grads);
}

Tensors Engine::apply(Node &node) {
  if (llvm::none_of(node.grads, [](const Tensor &grad) { return static_cast<bool>(grad); }))
    return {};
  if (node.kind == Node::Kind::Parameter) {
    storeGradient((*gradients)[node.weight], tape.weight(node.weight), std::move(node.grads[0]));
    hooks.gradientStored(node.weight);
    return {};
  }
  if (node.kind == Node::Kind::Boundary) {
    outgoing.push_back(node.grads[0]);
    return {};
  }
  if (node.kind == Node::Kind::Leaf) {
    storeGradient(node.grad, node.kept[0], std::move(node.grads[0]));
    return {};
  }
  builder.at.moveTo(*node.operation);
  if (node.kind != Node::Kind::StaleView) {
    hooks.backwardReaches(node.operation - builder.module.forward.operations.data());
    followReentry(node);
  }
  size_t firstStorage = builder.graph.storages.size();
  size_t firstOperation = builder.graph.operations.size();
  if (node.kind == Node::Kind::StaleView) {
    Tensor flat = Kernel({"as_strided_backward"}, node.grads[0])
                      .make({node.baseType->dtype, node.baseType->numel()});
    return {Kernel({"as_strided", OpClass::View}, flat).view(node.baseType->like())};
  }
  Tensors results =
      node.kind == Node::Kind::Operator ? applyDerivative(node, node.grads) : applyOnView(node);
  for (auto [index, gradient] : llvm::enumerate(results)) {
    if (!gradient || !reaches(node.next[index]) ||
        (index == 0 && node.kind == Node::Kind::OperatorOnView))
      continue;
    const TensorType &wanted = builder.module.forward.typeOf(node.operation->operands[index]);
    if (gradient.shape() != wanted.shape)
      gradient = ops::sumTo(gradient, wanted.shape);
    gradient = ops::to(gradient, wanted.dtype);
  }
  splitLikeForward(*node.operation, results, firstStorage, firstOperation);
  return results;
}

/// The gradient itself is kept if nothing else holds it and it is laid out like its parameter.
void Engine::storeGradient(Tensor &stored, const Tensor &leaf, Tensor gradient) {
  if (stored) {
    ops::addInPlace(stored, gradient);
    return;
  }
  const TensorType &type = leaf.type();
  bool isLaidOutAlike = llvm::all_of(llvm::seq(type.rank()), [&](int axis) {
    Size stride = gradient.type().strides[axis];
    return type.shape[axis] == 1 ? stride != 0 : stride == type.strides[axis];
  });
  stored = isLaidOutAlike && gradient->references == 1
               ? ops::detach(gradient)
               : Kernel({"clone", OpClass::Pointwise}, gradient).make(type);
  if (leaf->isLeaf)
    builder.storageOf(stored).role = Role::Gradient;
  builder.storageOf(stored).split(builder.storageOf(leaf).shards);
}

void Engine::accumulate(Tensor &buffer, Tensor gradient) {
  if (!buffer) {
    buffer = std::move(gradient);
  } else if (buffer->references == 1 && builder.ownsStorage(buffer) && buffer.type().isDense()) {
    ops::addInPlace(buffer, gradient);
  } else {
    buffer = buffer + gradient;
    builder.storageOf(buffer).split(builder.storageOf(gradient).shards);
  }
}

Tensors Engine::seed(Node &start) {
  Tensors first;
  for (auto [index, root] : llvm::enumerate(call.roots)) {
    start.next.push_back(tape.edgeOf(*root));
    if (index < call.seeds.size() && call.seeds[index]) {
      first.push_back(ops::to(call.seeds[index]->tensor, root->type->dtype));
      continue;
    }
    first.push_back(
        ops::fresh(builder, root->type->rank() == 0 ? "ones" : "receive", root->type->like()));
    builder.storageOf(first.back()).split(builder.storageOf(root->tensor).shards);
  }
  return first;
}

/// Counts what each node waits for, and finds the nodes that lead to the call's inputs.
void Engine::plan(Node &start) {
  for (auto [index, input] : llvm::enumerate(call.inputs))
    if (Edge edge = tape.edgeOf(*input); edge.node) {
      targets[edge.node.get()].emplace_back(index, edge.slot);
      if (gradients)
        needed.insert(edge.node.get());
    }
  for (SmallVector<std::pair<Node *, size_t>> path{{&start, 0}}; !path.empty();) {
    auto &[node, visited] = path.back();
    if (visited < node->next.size()) {
      Node *next = node->next[visited++].node.get();
      if (next && next->dependencies++ == 0)
        path.emplace_back(next, 0);
      continue;
    }
    if (!call.inputs.empty() &&
        llvm::any_of(node->next, [&](const Edge &edge) { return reaches(edge); }))
      needed.insert(node);
    path.pop_back();
  }
}

void Engine::capture(const Node &node) {
  for (auto [index, slot] : targets.lookup(&node))
    if (slot < node.grads.size() && node.grads[slot])
      captured[index] =
          std::make_shared<Variable>(Variable{node.grads[slot], &node.grads[slot].type()});
}

Tape::Variables Engine::run() {
  llvm::SaveAndRestore isBackward(builder.at.isBackward, true);
  if (call.createsGraph)
    builder.addDoubt("what `create_graph` keeps is not counted");
  Node start;
  // `backward()` holds the first gradients until it returns.
  Tensors first = seed(start);
  plan(start);

  auto runsLater = [](const Node *a, const Node *b) {
    return std::tie(a->sequence, b->weight.index) < std::tie(b->sequence, a->weight.index);
  };
  std::priority_queue<Node *, std::vector<Node *>, decltype(runsLater)> ready;
  for (ready.push(&start); !ready.empty();) {
    Node &node = *ready.top();
    ready.pop();
    if (!gradients)
      capture(node);
    Tensors results = &node == &start ? first : runs(node) ? apply(node) : Tensors();
    node.grads.clear();
    if (runs(node) && !call.retainsGraph && !node.saved.empty()) {
      node.isSpent = true;
      node.saved.clear();
    }
    results.resize(node.next.size());
    for (auto [edge, gradient] : llvm::zip(node.next, results)) {
      if (!edge.node)
        continue;
      SmallVector<Tensor, 1> &buffers = edge.node->grads;
      buffers.resize(std::max<size_t>(buffers.size(), edge.slot + 1));
      if (gradient && reaches(edge))
        accumulate(buffers[edge.slot], std::move(gradient));
      if (--edge.node->dependencies == 0)
        ready.push(edge.node.get());
    }
  }
  followReentry(start);
  hooks.backwardEnds();
  return std::move(captured);
}

} // namespace

void runBackward(Builder &builder, Tape &tape, const BackwardCall &call, Gradients &gradients,
                 Hooks &hooks) {
  Engine(builder, tape, call, &gradients, hooks).run();
}

Tape::Variables runGrad(Builder &builder, Tape &tape, const BackwardCall &call, Hooks &hooks) {
  return Engine(builder, tape, call, nullptr, hooks).run();
}

} // namespace willfit::autograd
