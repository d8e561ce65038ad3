// For each ready node, latest first: run its derivative, fit each gradient to its input, drop the
// incoming gradients, drop the saved tensors, and only then add the results into the next nodes.
// Whether an addition can reuse a buffer depends on who else holds it, so handles are moved and
// dropped exactly where PyTorch moves and drops its own.
#include "Autograd/Engine.h"

#include "Ops/Operators.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/Support/SaveAndRestore.h>

#include <queue>

namespace willfit::autograd {
namespace {

using Tensors = SmallVector<Tensor, 3>;

class Engine {
public:
  Engine(Builder &builder, Tape &tape, Gradients &gradients, Hooks &hooks)
      : builder(builder), tape(tape), gradients(gradients), hooks(hooks) {}
  void run(const Tape::Variables &roots);

private:
  Tensors applyDerivative(Node &node, ArrayRef<Tensor> grads);
  Tensors applyOnView(Node &node);
  Tensors apply(Node &node);
  void splitLikeForward(const Operation &operation, ArrayRef<Tensor> results, size_t firstStorage,
                        size_t firstOperation);
  void storeGradient(WeightId weight, Tensor gradient);
  void accumulate(Tensor &buffer, Tensor gradient);
  void followReentry(Node &node);

  Builder &builder;
  Tape &tape;
  Gradients &gradients;
  Hooks &hooks;
  /// The gradients that go back to earlier stages.
  Tensors outgoing;
  /// The reentrant checkpoint that is running, its outputs and their gradients.
  std::shared_ptr<Checkpoint> reentered;
  SmallVector<Tensor> heldByReentry;
};

Tensors Engine::applyDerivative(Node &node, ArrayRef<Tensor> grads) {
  const Operation &operation = *node.operation;
  Backward backward(builder, operation, builder.module.forward);
  backward.grads.assign(grads);
  backward.grads.resize(operation.results.size());
  backward.savedInputs.resize(operation.operands.size());
  backward.savedResults.resize(operation.results.size());
  backward.gradients.resize(operation.operands.size());
  for (const Edge &edge : node.next)
    backward.needed.push_back(edge.node != nullptr);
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
    storeGradient(node.weight, std::move(node.grads[0]));
    hooks.gradientStored(node.weight);
    return {};
  }
  if (node.kind == Node::Kind::Boundary) {
    outgoing.push_back(node.grads[0]);
    return {};
  }
  if (node.kind == Node::Kind::Leaf) {
    node.kept.push_back(std::move(node.grads[0]));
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
    if (!gradient || !node.next[index].node ||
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
void Engine::storeGradient(WeightId weight, Tensor gradient) {
  Tensor &stored = gradients[weight];
  if (stored) {
    ops::addInPlace(stored, gradient);
    return;
  }
  const TensorType &type = tape.weight(weight).type();
  bool isLaidOutAlike = llvm::all_of(llvm::seq(type.rank()), [&](int axis) {
    Size stride = gradient.type().strides[axis];
    return type.shape[axis] == 1 ? stride != 0 : stride == type.strides[axis];
  });
  stored = isLaidOutAlike && gradient->references == 1
               ? ops::detach(gradient)
               : Kernel({"clone", OpClass::Pointwise}, gradient).make(type);
  builder.storageOf(stored).role = Role::Gradient;
  builder.storageOf(stored).split(builder.storageOf(tape.weight(weight)).shards);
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

void Engine::run(const Tape::Variables &roots) {
  // `backward()` holds the first gradients until it returns.
  Tensors first;
  Node start;
  for (const std::shared_ptr<Variable> &root : roots) {
    start.next.push_back(tape.edgeOf(*root));
    first.push_back(
        ops::fresh(builder, root->type->rank() == 0 ? "ones" : "receive", root->type->like()));
    builder.storageOf(first.back()).split(builder.storageOf(root->tensor).shards);
  }
  for (SmallVector<Node *> pending{&start}; !pending.empty();)
    for (const Edge &edge : pending.pop_back_val()->next)
      if (edge.node && edge.node->dependencies++ == 0)
        pending.push_back(edge.node.get());

  auto runsLater = [](const Node *a, const Node *b) {
    return std::tie(a->sequence, b->weight.index) < std::tie(b->sequence, a->weight.index);
  };
  std::priority_queue<Node *, std::vector<Node *>, decltype(runsLater)> ready;
  for (ready.push(&start); !ready.empty();) {
    Node &node = *ready.top();
    ready.pop();
    Tensors results = &node == &start ? first : apply(node);
    node.grads.clear();
    node.saved.clear();
    results.resize(node.next.size());
    for (auto [edge, gradient] : llvm::zip(node.next, results)) {
      if (!edge.node)
        continue;
      SmallVector<Tensor, 1> &buffers = edge.node->grads;
      buffers.resize(std::max<size_t>(buffers.size(), edge.slot + 1));
      if (gradient)
        accumulate(buffers[edge.slot], std::move(gradient));
      if (--edge.node->dependencies == 0)
        ready.push(edge.node.get());
    }
  }
  followReentry(start);
  hooks.backwardEnds();
}

} // namespace

void runBackward(Builder &builder, Tape &tape, const Tape::Variables &roots, Gradients &gradients,
                 Hooks &hooks) {
  llvm::SaveAndRestore isBackward(builder.at.isBackward, true);
  Engine(builder, tape, gradients, hooks).run(roots);
}

} // namespace willfit::autograd
