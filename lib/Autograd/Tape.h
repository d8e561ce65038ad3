// PyTorch's autograd graph, built while the forward graph is replayed into the step.
//
// A node holds its saved tensors until it has run, or until nothing can reach it any more. So an
// output that the loss ignores frees what its branch saved when that output dies, as it does in
// PyTorch.
#pragma once

#include "Autograd/Offload.h"
#include "IR/Stage.h"
#include "Ops/Core/Derivative.h"

namespace willfit::aot {
class Function;
struct Setup;
} // namespace willfit::aot

namespace willfit::autograd {

struct Node;
struct Checkpoint;
struct Stash;
struct History;
struct Compiler;

struct Recomputed {
  Tensor tensor;
  std::shared_ptr<History> history = {};
};

struct Edge {
  std::shared_ptr<Node> node;
  /// Which of the node's results the gradient is for.
  uint32_t slot = 0;
};

/// Counts the in-place writes to a tensor and its views.
struct Version {
  uint32_t count = 0;
  const Operation *lastWrite = nullptr;
};

struct Variable {
  Tensor tensor;
  const TensorType *type = nullptr;
  Edge edge = {};
  std::shared_ptr<Variable> base = {};
  std::shared_ptr<Version> version = std::make_shared<Version>();
  /// For a view, the version at which `edge` was right.
  uint32_t edgeVersion = 0;
};

struct SavedTensor {
  bool isResult = false;
  uint32_t position = 0;
  /// Undefined inside a checkpoint, which makes it again on demand.
  Tensor tensor = {};
  std::shared_ptr<Version> version = {};
  uint32_t savedVersion = 0;
  std::shared_ptr<Checkpoint> checkpoint = {};
  /// Where the checkpoint puts the tensor.
  std::shared_ptr<Tensor> recomputed = {};
  /// Set in place of `tensor` if that waits in host memory.
  std::shared_ptr<Offloader::Copy> onHost = {};
  const TensorType *type = nullptr;
  /// Its history, which `create_graph` builds on. The node's own edges keep that alive.
  std::weak_ptr<Node> maker = {};
  uint32_t makerSlot = 0;
};

struct Node {
  enum class Kind : uint8_t {
    Operator,
    /// An in-place operator on a view, which stands in the history of the view's base.
    OperatorOnView,
    /// Scatters the gradient of a view whose base was overwritten after the view was taken.
    StaleView,
    /// Stores a parameter's gradient.
    Parameter,
    /// Keeps a tensor that was made with `requires_grad`, and its gradient, as long as the graph.
    Leaf,
    /// Holds the gradient of a tensor that came from another stage.
    Boundary,
    /// A whole region of `torch.compile`. Its operation is the last of those.
    Compiled,
  };

  Node() = default;
  Node(const Node &) = delete;
  Node &operator=(const Node &) = delete;
  ~Node();

  Kind kind = Kind::Operator;
  /// The engine runs the latest ready node first.
  uint64_t sequence = 0;
  const Operation *operation = nullptr;
  /// Owns `operation` if that is part of a backward pass, and so of the step's graph.
  std::unique_ptr<Operation> recorded;
  const TensorType *baseType = nullptr;
  aot::Function *function = nullptr;
  WeightId weight;
  SmallVector<Edge, 2> next;
  /// For an operator on a view, what made the view as it was.
  std::shared_ptr<Node> overwritten;
  SmallVector<SavedTensor, 0> saved;
  /// A leaf's, and what `trait::HoldsOperand` asks for.
  SmallVector<Tensor, 0> kept;
  /// The reentrant checkpoint that it is part of, until it has run.
  std::shared_ptr<Checkpoint> reentered;
  /// A leaf's `.grad`.
  Tensor grad;
  /// A backward pass has dropped what it saved.
  bool isSpent = false;

  // The engine's.
  SmallVector<Tensor, 1> grads;
  uint32_t dependencies = 0;
};

/// A call whose saved tensors are dropped, and made again by running it a second time.
struct Checkpoint {
  const Call *call = nullptr;
  /// What the call read from outside, by its value in the forward graph.
  std::map<uint32_t, SavedTensor> captured;
  /// An argument keeps its history, even if no gradient flows back to it.
  SmallVector<Edge, 1> histories;
  /// One for each tensor that the call saved, in order; expired once its node is gone.
  std::vector<std::weak_ptr<Tensor>> slots;
  /// Shared by the checkpoints of one caller.
  std::shared_ptr<Stash> stash;
  bool writesStash = false;
  /// The last backward pass that ran it.
  uint32_t ranIn = 0;
};

/// The moments at which data parallelism acts. Operations are numbered as in the forward graph.
class Hooks {
public:
  virtual ~Hooks() = default;
  virtual void forwardReaches(size_t /*operation*/) {}
  virtual void forwardEnds() {}
  virtual void recomputationBegins(const Call & /*call*/) {}
  virtual void recomputationReaches(size_t /*operation*/) {}
  virtual void backwardReaches(size_t /*operation*/) {}
  virtual void gradientStored(WeightId /*weight*/) {}
  virtual void backwardEnds() {}
  /// Marks the operations before which a compiled graph has to end, for it to act there.
  virtual void addGraphBreaks(llvm::BitVector & /*breaks*/) const {}
};

class Tape {
public:
  using Variables = std::vector<std::shared_ptr<Variable>>;

  Tape(Builder &builder, const Stage &stage, ArrayRef<LayerId> checkpointed, Offloader &offloader,
       Diagnostics &diagnostics);
  Tape(const Tape &) = delete;
  Tape &operator=(const Tape &) = delete;
  ~Tape();

  /// With `use_reentrant=True`, a checkpoint is one node that runs a backward pass of its own.
  bool isReentrant = false;

  /// From now on, the operations that have a region run compiled.
  void compile(const aot::Setup &setup, const Hooks &hooks);

  /// A pass is one time through the forward graph, from the weights and inputs.
  void beginPass();
  /// Replays the stage's part of these operations.
  void run(size_t begin, size_t end, Hooks &hooks);
  /// Drops what the forward graph never releases, but for these.
  void keepOnly(ArrayRef<ValueId> values);
  void endPass();

  /// Those of the values that are live on this stage.
  Variables variablesOf(ArrayRef<ValueId> values) const;
  /// Where a backward pass starts: at what went to later stages, and at the losses.
  Variables rootsOf(ArrayRef<ValueId> losses) const;
  /// Gives a value of the forward graph, which no operation of it makes, this variable.
  void bind(ValueId value, std::shared_ptr<Variable> variable);
  /// The `.grad` of a leaf that is not a weight; null for any other variable.
  static Tensor *gradOf(const Variable &variable);
  /// `requires_grad_()` on a weight, for the operations that follow.
  void setRequiresGrad(WeightId id, bool requiresGrad);
  Edge edgeOf(Variable &variable);
  /// A node that is later than all so far.
  std::shared_ptr<Node> makeNode();
  /// A recorded `.grad` leads back to its leaf, so the tape has to drop it in the end.
  void watchLeaf(const std::shared_ptr<Node> &leaf) { leaves.emplace_back(leaf); }
  /// Each backward pass recomputes the checkpoints anew.
  void beginBackward() { ++backwardPasses; }
  /// The tensor, recomputed if need be. Reports it if it has been overwritten since it was saved.
  Tensor unpack(const SavedTensor &saved, const Operation &savedBy);
  /// Runs a reentrant checkpoint's call again, to its end. Gives its outputs.
  SmallVector<Tensor> reenter(Checkpoint &checkpoint);
  const Tensor &weight(WeightId id) const { return weights[id]; }
  bool isInCheckpoint() const { return openCheckpoint != nullptr; }
  bool holds(WeightId id) const {
    return stage.holds(source.values[module.weights[id].value].storage);
  }

private:
  void replay(const Operation &operation);
  void receive(const Operation &maker, ValueId value);
  std::shared_ptr<Node> record(const Operation &operation, ArrayRef<Variable *> operands);
  void save(Node &node, bool isResult, size_t position, const Variable &variable);
  void keep(SavedTensor &saved, const Tensor &tensor, CallId call, bool isCheckpointInput = false);
  void markSaved(const Tensor &tensor, CallId call);
  void beginCheckpoint(CallId call);
  SmallVector<Tensor> recompute(Checkpoint &checkpoint);
  /// The resident on whose storage a value of the forward graph lies.
  const Tensor &weightAt(ValueId value) const;

  // Compiled.cpp
  aot::Function *compiledAt(size_t index) const;
  /// Null unless a region starts at that operation.
  aot::Function *compileFrom(size_t index, size_t end);
  void runCompiled(aot::Function &function, Hooks &hooks);
  /// Gives the operation to go on from.
  size_t recomputeCompiled(const aot::Function &function, std::map<uint32_t, Recomputed> &values,
                           function_ref<void(const Tensor &)> fill);

  Builder &builder;
  const Module &module;
  const Graph &source;
  const Stage &stage;
  Offloader &offloader;
  Diagnostics &diagnostics;
  /// Those of the last `run`, which a recomputation calls too.
  Hooks *forwardHooks = nullptr;
  std::shared_ptr<Compiler> compiler;
  Variables residents;
  /// Each operation that overwrites one of them, and so gives it a new value.
  std::vector<std::pair<size_t, std::shared_ptr<Variable>>> residentWrites;
  bool hasRunInPass = false;
  IdVector<WeightId, Tensor> weights;
  /// Each weight's variable, and the node that stores its gradient.
  IdVector<WeightId, std::pair<Variable *, std::shared_ptr<Node>>> accumulators;
  IdVector<ValueId, std::shared_ptr<Variable>> live;
  /// What went to later stages in this pass, and what came from earlier ones and needs a gradient.
  Variables sent;
  Variables received;
  /// The checkpointed calls, by their first operation.
  std::map<size_t, CallId> checkpoints;
  std::shared_ptr<Checkpoint> openCheckpoint;
  /// By the call whose checkpoints hold it.
  std::map<uint32_t, std::weak_ptr<Stash>> stashes;
  /// The operation that made each cached weight cast.
  llvm::DenseMap<uint32_t, const Operation *> cachedCasts;
  /// Which operands each operation saved, as a mask, for the recomputation to do likewise.
  std::vector<uint32_t> savedOperands;
  std::vector<std::weak_ptr<Node>> leaves;
  uint64_t nextSequence = 0;
  uint32_t backwardPasses = 0;
};

} // namespace willfit::autograd
