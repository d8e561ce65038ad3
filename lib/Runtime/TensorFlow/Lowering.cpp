// Keras composes its norms and most activations of elementwise kernels, and the tape differentiates
// each of those. So one of our operations can stand for a chain of kernels, which takes more.
#include "Ops/Core/Derivative.h"
#include "Runtime/TensorFlow/Passes.h"
#include "Support/Units.h"

namespace willfit::tensorflow {

void chooseDerivatives(Graph &forward) {
  IdVector<StorageId, Operation *> makers(forward.storages.size(), nullptr);
  auto makerOfInput = [&](const Operation &user, StringRef name) -> Operation * {
    Operation *maker = makers[forward.values[user.operands.front()].storage];
    return maker && maker->info.name == name && maker->isTracked ? maker : nullptr;
  };
  for (Operation &operation : forward.operations) {
    if (operation.effect != Effect::Allocate || operation.results.empty())
      continue;
    makers[forward.values[operation.results.front()].storage] = &operation;
    if (llvm::is_contained<StringRef>({"relu6", "elu", "selu"}, operation.info.name))
      operation.info.derivative = &FromResult;
    // The cross-entropy is one kernel, which gives its own gradient. Keras hands it the logits of a
    // model that ends in a softmax.
    if (operation.info.name != "nll_loss")
      continue;
    if (Operation *scores = makerOfInput(operation, "log_softmax")) {
      scores->info.derivative = &PassesThrough;
      if (Operation *probabilities = makerOfInput(*scores, "softmax"))
        probabilities->info.derivative = &PassesThrough;
    }
  }
}

namespace {

/// The counts are of tensors as large as the input.
struct Chain {
  StringRef name;
  /// What lives beside the input and the result during the forward pass.
  int temporaries;
  /// What the gradient reads, beyond what PyTorch's does.
  int kept;
  /// What lives beside the incoming gradient and all that was kept.
  int backwardTemporaries;
};

constexpr auto Chains = std::to_array<Chain>({
    // The gradient of each of the two moments is tiled to full size.
    {"batch_norm", 0, 0, 2},
    {"group_norm", 0, 0, 2},
    // `rsqrt(variance) * gamma` has the full size.
    {"layer_norm", 1, 1, 2},
    // `x * sigmoid(x)`, whose gradient works out the sigmoid again.
    {"silu", 1, 0, 2},
    // `0.5 * x * erfc(-x / sqrt(2))`: both factors, and the argument of `erfc`.
    {"gelu", 1, 2, 1},
    // `x * (relu6(x + 3) / 6)` and `x * tanh(softplus(x))`: the second factor.
    {"hardswish", 1, 1, 1},
    {"mish", 1, 1, 1},
    // The uniform noise.
    {"dropout", 1, 0, 0},
    // `(grad - sum(grad * result)) * result`.
    {"softmax", 0, 0, 1},
});

class Lowering {
public:
  Lowering(const Module &module, Graph &graph) : module(module), graph(graph) {}

  void run() {
    for (const Operation &operation : graph.operations)
      if (operation.info.name == "clone" && !operation.operands.empty())
        copied.insert(storageOf(operation.operands.front()));
    for (Operation &operation : graph.operations)
      if (operation.effect <= Effect::View && !operation.operands.empty() &&
          operation.operands.front() && !operation.results.empty())
        lower(operation);
    insertKept();
  }

private:
  uint32_t storageOf(ValueId value) const { return graph.values[value].storage.index; }
  Size bytesOf(ValueId value) const { return graph.typeOf(value).bytes(); }

  void lower(Operation &operation) {
    bool isGradient = !forwardName(operation).empty();
    StringRef name = isGradient ? forwardName(operation) : operation.info.name;
    const Chain *chain = llvm::find_if(Chains, [&](Chain each) { return each.name == name; });
    if (chain != Chains.end() && isGradient)
      lowerGradient(operation, *chain);
    else if (chain != Chains.end())
      lowerChain(operation, *chain);
    else if (name.ends_with("convolution"))
      operation.scratch = patchBytes(operation, name != "convolution", isGradient);
    else if (name == "max_pool")
      lowerPooling(operation, isGradient);
    else if (name == "bmm")
      operation.scratch = transposedBytes(operation);
    else if (name == "mm" && operation.isBackward)
      operation.scratch = unsummedBytes(operation);
    else if (name == "unbind" || name == "stack")
      lowerLoop(operation, name == "unbind");
  }

  void lowerChain(Operation &operation, const Chain &chain) {
    operation.scratch = chain.temporaries * bytesOf(operation.operands.front());
    if (chain.kept > 0)
      chains[{chain.name, storageOf(operation.operands.front())}] = &operation;
  }

  void lowerGradient(Operation &gradient, const Chain &chain) {
    gradient.scratch = chain.backwardTemporaries * bytesOf(gradient.operands.front());
    if (gradient.operands.size() < 2)
      return;
    ValueId input = gradient.operands[1];
    // With stored statistics, whose results are empty, a norm only scales and shifts.
    if (chain.name == "batch_norm" && bytesOf(gradient.operands.back()).identical(0)) {
      bool readsInput = gradient.results.size() > 1;
      gradient.scratch = readsInput ? bytesOf(input) : 0;
      if (!readsInput && graph.typeOf(gradient.results.front()).rank() > 1)
        gradient.operands.erase(gradient.operands.begin() + 1);
    }
    auto found = chains.find({chain.name, storageOf(input)});
    if (found == chains.end())
      return;
    Operation &forward = *found->second;
    for (int count = 0; count < chain.kept; ++count)
      keep(forward, forward.results.front(), gradient);
    chains.erase(found);
  }

  /// Has a tensor like `model` made just before `forward`, for `gradient` to read.
  void keep(const Operation &forward, ValueId model, Operation &gradient) {
    Storage storage{bytesOf(model), Role::Saved,  ValueId(graph.values.size()),
                    forward.range,  forward.call, forward.info.name,
                    forward.call};
    storage.split(graph.storageOf(model).shards);
    ValueId value = graph.values.add({graph.values[model].type, graph.storages.add(storage)});
    gradient.operands.push_back(value);
    madeBefore[&forward].push_back(value);
    freedAfter[&gradient].push_back(value);
  }

  void insertKept() {
    std::vector<Operation> operations;
    operations.reserve(graph.operations.size() + (size_t{4} * madeBefore.size()));
    for (const Operation &operation : graph.operations) {
      for (ValueId value : madeBefore.lookup(&operation))
        operations.push_back({.effect = Effect::Allocate,
                              .call = operation.call,
                              .range = operation.range,
                              .info = {operation.info.name},
                              .results = {value}});
      operations.push_back(operation);
      for (ValueId value : freedAfter.lookup(&operation))
        operations.push_back(releaseAfter(operation, value));
    }
    graph.operations = std::move(operations);
  }

  /// The CPU's kernels for a convolution's gradients unfold as many images as fit in 30 MiB,
  /// whatever the batch. A transposed convolution is the one for the input, which unfolds a large
  /// image alone.
  Size patchBytes(const Operation &operation, bool isTransposed, bool isGradient) const {
    constexpr int64_t WorkingSet = 30 * MiB;
    constexpr int64_t LargeImage = 64 << 10;
    if (!isTransposed && !isGradient)
      return 0;
    const TensorType &weight = graph.typeOf(operation.operands[isGradient ? 2 : 1]);
    const TensorType &coarse = graph.typeOf(operation.operands[isGradient && isTransposed]);
    bool isDepthwise =
        !isTransposed && !graph.typeOf(operation.operands[1]).shape[1].identical(weight.shape[1]);
    if (isDepthwise)
      return 0;
    Size pixels = product(ArrayRef(coarse.shape).drop_front(2));
    Size patches =
        TensorType(weight.dtype, pixels * product(ArrayRef(weight.shape).drop_front())).bytes();
    Size work =
        patches + weight.bytes() + TensorType(weight.dtype, pixels * weight.shape[0]).bytes();
    if (!isGradient && work.value() >= TensorType(weight.dtype, Size(LargeImage)).bytes().value())
      return patches;
    return patches * ceilDiv(WorkingSet, std::max<int64_t>(work.value(), 1));
  }

  /// No indices are kept: the gradient's kernel finds them again.
  void lowerPooling(Operation &operation, bool isGradient) {
    if (isGradient)
      operation.scratch = TensorType(DType::I64, graph.typeOf(operation.operands[0]).shape).bytes();
    else if (operation.results.size() == 2)
      graph.storageOf(operation.results[1]).bytes = 0;
  }

  /// `Einsum` lays out its operands and its result inside the kernel, while the originals live.
  Size transposedBytes(const Operation &product) const {
    Size bytes = copied.contains(storageOf(product.results[0])) ? bytesOf(product.results[0]) : 0;
    for (ValueId operand : product.operands)
      if (operand && graph.storageOf(operand).name == "clone")
        bytes += bytesOf(operand);
    return bytes;
  }

  /// A kernel is broadcast over a stack of matrices, so it gets a gradient for each, and their sum.
  Size unsummedBytes(const Operation &gradient) const {
    if (!gradient.call || module.calls[gradient.call].inputs.empty())
      return 0;
    ArrayRef<Size> input = module.forward.typeOf(module.calls[gradient.call].inputs.front()).shape;
    Size summed = graph.typeOf(gradient.operands.front()).shape.back();
    if (input.size() < 3 || !summed.identical(product(input.drop_back())))
      return 0;
    return product(input.drop_back(2)) * bytesOf(gradient.results.front());
  }

  /// A recurrent layer transposes its input and copies each step into a list, and makes its output
  /// the other way round. The list for the input's gradient is made at once, of zeros.
  void lowerLoop(Operation &operation, bool begins) {
    if (begins && operation.effect == Effect::View) {
      loops[operation.call.index] = &operation;
      // The first copy replaces an input that the caller does not hold.
      bool isHeld = graph.storageOf(operation.operands.front()).role == Role::Input;
      operation.scratch = (isHeld ? 2 : 1) * bytesOf(operation.operands.front());
    } else if (auto loop = loops.find(operation.call.index); loop != loops.end()) {
      if (operation.isBackward)
        keep(*loop->second, loop->second->operands.front(), operation);
      else if (graph.storageOf(operation.operands.front()).role == Role::Saved)
        operation.scratch = bytesOf(operation.results.front());
    }
  }

  const Module &module;
  Graph &graph;
  /// The storages that some operation lays out anew.
  std::set<uint32_t> copied;
  /// What begins to step through a tensor, by its call.
  std::map<uint32_t, const Operation *> loops;
  /// Those that wait for their gradient, by their name and their input's storage.
  std::map<std::pair<StringRef, uint32_t>, Operation *> chains;
  llvm::DenseMap<const Operation *, SmallVector<ValueId, 2>> madeBefore;
  llvm::DenseMap<const Operation *, SmallVector<ValueId, 2>> freedAfter;
};

} // namespace

void lowerToKernels(const Module &module, Graph &step) { Lowering(module, step).run(); }

} // namespace willfit::tensorflow
