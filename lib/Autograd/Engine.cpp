// For each ready node, latest first: run its derivative, fit each gradient to its input, drop the
// incoming gradients, drop the saved tensors, and only then add the results into the next nodes.
// Whether an addition can reuse a buffer depends on who else holds it, so handles are moved and
// dropped exactly where PyTorch moves and drops its own.
#include "Autograd/Engine.h"

#include "Autograd/Recording.h"
#include "Ops/Core/Sparse.h"
#include "Ops/Operators.h"
#include "Ops/Tensors/Complex.h"
#include "Runtime/Compile/Aot/Function.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/Support/SaveAndRestore.h>

#include <queue>

namespace willfit::autograd {
namespace {

using Tensors = SmallVector<Tensor, 3>;

/// A packed copy of a view's part of its base's gradient.
Tensor partOf(const Tensor &whole, const TensorType &view);

/// The gradient of a base, from that of its view: zeros for the whole, with the part copied in.
Tensor spreadOver(const TensorType &base, const Tensor &part) {
  static constexpr Derivative Spread{saves::Nothing, [](Backward &b) {
                                       Tensor whole = ops::clone(b.grad());
                                       b.set(0, partOf(whole, b.inputType()));
                                     }};
  static constexpr Derivative Restrided{
      saves::Nothing, [](Backward &b) { b.set(0, spreadOver(b.inputType(), b.grad())); }};
  Tensor flat = Kernel({"as_strided_backward", OpClass::Opaque, &Spread}, part)
                    .make({base.dtype, base.numel()});
  return Kernel({"as_strided", OpClass::View, &Restrided}, flat).view(base.like());
}

Tensor partOf(const Tensor &whole, const TensorType &view) {
  static constexpr Derivative Part{
      saves::Nothing, [](Backward &b) { b.set(0, spreadOver(b.inputType(), b.grad())); }};
  return Kernel({"clone", OpClass::Pointwise, &Part}, whole).make({view.dtype, view.shape});
}

Tensor copyOfBase(const Tensor &grad, const TensorType &base) {
  return Kernel({"copy_slices", OpClass::Opaque, &PassesThrough}, grad).make(base.like());
}

Tensor replacePart(const Tensor &whole, const Tensor &part) {
  static constexpr Derivative Replaced{saves::Nothing, [](Backward &b) {
                                         Tensor copy = copyOfBase(b.grad(), b.inputType(0));
                                         b.set(1, partOf(copy, b.inputType(1)));
                                         if (b.needs(0))
                                           b.set(0,
                                                 replacePart(copy, ops::zerosLike(b.gradients[1])));
                                       }};
  return Kernel({"copy", OpClass::Pointwise, &Replaced}, {whole, part}).overwrite();
}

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
  const Graph &graphOf(const Node &node) const {
    return node.recorded ? builder.graph : builder.module.forward;
  }
  Tensor fitTo(const TensorType &wanted, const Node &next, Tensor gradient);
  void storeSparse(Tensor &stored, const Tensor &gradient);
  Tensors applyDerivative(Node &node, ArrayRef<Tensor> grads);
  Tensors applyOnView(Node &node);
  Tensors applyCompiled(Node &node);
  Tensors apply(Node &node);
  void splitLikeForward(const Operation &operation, ArrayRef<Tensor> results, size_t firstStorage,
                        size_t firstOperation);
  void storeGradient(Tensor &stored, const Tensor &leaf, Tensor gradient);
  void accumulate(Tensor &buffer, Tensor &gradient);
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

void requireSaved(const Node &node) {
  if (node.isSpent)
    fail(Diag::InvalidStep,
         "an earlier backward pass freed what {} saved; give that pass `retain_graph=True`, or "
         "`detach()` what is kept from it",
         node.function ? "the compiled graph" : fmt::format("`{}`", node.operation->info.name));
}

Tensors Engine::applyDerivative(Node &node, ArrayRef<Tensor> grads) {
  const Operation &operation = *node.operation;
  requireSaved(node);
  Backward backward(builder, operation, graphOf(node));
  backward.grads.assign(grads);
  backward.grads.resize(operation.results.size());
  backward.savedInputs.resize(operation.operands.size());
  backward.savedResults.resize(operation.results.size());
  backward.gradients.resize(operation.operands.size());
  for (const Edge &edge : node.next)
    backward.needed.push_back(reaches(edge));
  for (const SavedTensor &saved : node.saved) {
    Tensor &tensor =
        (saved.isResult ? backward.savedResults : backward.savedInputs)[saved.position];
    tensor = tape.unpack(saved, operation);
    if (call.createsGraph && tensor)
      tensor = withHistory(tensor, {saved.maker.lock(), saved.makerSlot});
  }
  if (llvm::is_contained(backward.needed, true))
    operation.info.derivative->rule(backward);
  return std::move(backward.gradients);
}

/// PyTorch's CopySlices: the base's gradient is copied, and the view's part of it replaced.
Tensors Engine::applyOnView(Node &node) {
  const TensorType &viewType = builder.module.forward.typeOf(node.operation->results[0]);
  Tensor whole = copyOfBase(node.grads[0], *node.baseType);
  Tensors results = applyDerivative(node, partOf(whole, viewType));
  if (results[0])
    results[0] = replacePart(whole, results[0]);
  return results;
}

Tensors Engine::applyCompiled(Node &node) {
  requireSaved(node);
  if (call.createsGraph)
    fail(Diag::InvalidStep, "PyTorch cannot differentiate a compiled backward pass, as "
                            "`create_graph=True` asks; leave this model out of `compile`");
  aot::Function::Tensors saved;
  for (const SavedTensor &each : node.saved)
    saved.push_back(tape.unpack(each, *node.operation));
  // It lets go of them before it starts, so that each can be freed after its last kernel.
  if (!call.retainsGraph && !saved.empty()) {
    node.isSpent = true;
    node.saved.clear();
  }
  return Tensors(node.function->backward(std::move(saved), node.grads, call.retainsGraph,
                                         [&](size_t at) { hooks.backwardReaches(at); }));
}

/// Under tensor parallelism, a gradient is split as its tensor is, and so is a temporary of its
/// size.
void Engine::splitLikeForward(const Operation &operation, ArrayRef<Tensor> results,
                              size_t firstStorage, size_t firstOperation) {
  const Graph &forward = builder.module.forward;
  auto shardsOf = [&](ValueId value) { return value ? forward.storageOf(value).shards : 1; };
  auto isWhole = [&](ValueId value) { return shardsOf(value) == 1; };
  if (llvm::all_of(operation.results, isWhole) && llvm::all_of(operation.operands, isWhole))
    return;
  SmallVector<ValueId, 8> values{ArrayRef(operation.results)};
  values.append(operation.operands);
  for (Storage &storage : llvm::drop_begin(builder.graph.storages, firstStorage)) {
    if (storage.role != Role::Temporary)
      continue;
    Size elements = builder.graph.typeOf(storage.firstValue).numel();
    const Tensor *gradient = llvm::find_if(
        results, [&](const Tensor &each) { return each && &builder.storageOf(each) == &storage; });
    const ValueId *alike = llvm::find_if(values, [&](ValueId value) {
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
  if (!call.inputs.empty())
    fail(Diag::InvalidSetting, "a reentrant checkpoint cannot give the gradients of chosen inputs; "
                               "PyTorch needs `use_reentrant=False` for that");
  heldByReentry = tape.reenter(*reentered);
  heldByReentry.append(node.grads);
}

Tensor Engine::fitTo(const TensorType &wanted, const Node &next, Tensor gradient) {
  if (sparse::is(gradient)) {
    if (next.kind == Node::Kind::Parameter || next.kind == Node::Kind::Leaf)
      return gradient;
    builder.addDoubt("a sparse gradient goes on through another operator, and is counted as dense");
    return Kernel({"to_dense"}, gradient).make({wanted.dtype, wanted.shape});
  }
  if (!isComplex(wanted.dtype))
    gradient = ops::realPart(gradient);
  if (gradient.shape() != wanted.shape)
    gradient = ops::sumTo(gradient, wanted.shape);
  return ops::to(gradient, wanted.dtype);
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
    if (!node.recorded)
      hooks.backwardReaches(node.operation - builder.module.forward.operations.data());
    followReentry(node);
  }
  if (node.kind == Node::Kind::Compiled)
    return applyCompiled(node);
  size_t firstStorage = builder.graph.storages.size();
  size_t firstOperation = builder.graph.operations.size();
  if (node.kind == Node::Kind::StaleView)
    return {spreadOver(*node.baseType, node.grads[0])};
  Tensors results =
      node.kind == Node::Kind::Operator ? applyDerivative(node, node.grads) : applyOnView(node);
  for (auto [index, gradient] : llvm::enumerate(results)) {
    if (!gradient || !reaches(node.next[index]) ||
        (index == 0 && node.kind == Node::Kind::OperatorOnView))
      continue;
    gradient = fitTo(graphOf(node).typeOf(node.operation->operands[index]), *node.next[index].node,
                     std::move(gradient));
  }
  if (!node.recorded)
    splitLikeForward(*node.operation, results, firstStorage, firstOperation);
  return results;
}

void Engine::storeSparse(Tensor &stored, const Tensor &gradient) {
  if (stored && !sparse::is(stored))
    Kernel({"add"}, {stored, gradient}).overwrite();
  else if (stored)
    stored = sparse::add(stored, gradient);
  else if (gradient->references == 1 && gradient.type().isContiguous() &&
           gradient->indices.type().isContiguous())
    stored = gradient;
  else
    stored = sparse::clone(gradient);
}

/// The gradient itself is kept if nothing else holds it and it is laid out like its parameter.
void Engine::storeGradient(Tensor &stored, const Tensor &leaf, Tensor gradient) {
  if (stored && !call.createsGraph && !sparse::is(stored) && !sparse::is(gradient)) {
    ops::addInPlace(stored, gradient);
    return;
  }
  const TensorType &type = leaf.type();
  auto isLaidOutAlike = [&](int axis) {
    Size stride = gradient.type().strides[axis];
    return type.shape[axis] == 1 ? stride != 0 : stride == type.strides[axis];
  };
  if (sparse::is(stored) || sparse::is(gradient))
    storeSparse(stored, gradient);
  else if (stored)
    stored = stored + gradient;
  else if (!call.createsGraph && llvm::all_of(llvm::seq(type.rank()), isLaidOutAlike) &&
           gradient->references == 1)
    stored = ops::detach(gradient);
  else
    stored = Kernel({"clone", OpClass::Pointwise, &PassesThrough}, gradient).make(type);
  if (leaf->isLeaf)
    builder.storageOf(stored).role = Role::Gradient;
  builder.storageOf(stored).split(builder.storageOf(leaf).shards);
  if (sparse::is(stored) && builder.storageOf(stored->indices).role != Role::Input)
    builder.storageOf(stored->indices).role = Role::Gradient;
}

/// A gradient that is added to another lives on, until all of its node's results are dealt with.
void Engine::accumulate(Tensor &buffer, Tensor &gradient) {
  auto isReusable = [&](const Tensor &each) {
    return !call.createsGraph && !sparse::is(each) && each->references == 1 &&
           builder.ownsStorage(each) && each.type().isDense();
  };
  if (!buffer) {
    buffer = std::move(gradient);
  } else if (sparse::is(buffer) || sparse::is(gradient)) {
    if (isReusable(buffer) || isReusable(gradient))
      buffer = (sparse::is(buffer) ? Kernel({"add"}, {gradient, buffer})
                                   : Kernel({"add"}, {buffer, gradient}))
                   .overwrite();
    else
      buffer = sparse::add(buffer, gradient);
  } else if (isReusable(buffer)) {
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
      Variable &given = *call.seeds[index];
      first.push_back(
          ops::to(call.createsGraph ? withHistory(given.tensor, tape.edgeOf(given)) : given.tensor,
                  root->type->dtype));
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
      const std::shared_ptr<Node> &next = node->next[visited++].node;
      if (next && next->kind == Node::Kind::Leaf && call.createsGraph)
        tape.watchLeaf(next);
      if (next && next->dependencies++ == 0)
        path.emplace_back(next.get(), 0);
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
  std::optional<Recording> recording;
  if (call.createsGraph)
    recording.emplace(builder, tape);
  tape.beginBackward();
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
        accumulate(buffers[edge.slot], gradient);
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
