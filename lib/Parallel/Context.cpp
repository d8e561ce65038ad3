// A ring passes the keys and values from GPU to GPU, or gathers them all, and merges the results of
// its blocks in f32, as PyTorch's `context_parallel` does. Ulysses instead trades each GPU's part
// of the sequence for its part of the heads, and back again.
#include "Parallel/Context.h"

#include "IR/Structure.h"
#include "Support/Diagnostic.h"

namespace willfit {

using ContextStyle = ParallelSettings::ContextStyle;

/// One GPU's part of an operand, in its own dtype or another.
static Size localBytes(const Graph &graph, ValueId value, std::optional<DType> dtype = {}) {
  const TensorType &type = graph.typeOf(value);
  return ceilDiv(TensorType(dtype.value_or(type.dtype), type.shape).bytes(),
                 graph.storageOf(value).shards);
}

static Size keyAndValueBytes(const Graph &graph, const Operation &attention,
                             std::optional<DType> dtype = {}) {
  return localBytes(graph, attention.operands[1], dtype) +
         localBytes(graph, attention.operands[2], dtype);
}

static int64_t headsOf(const Graph &graph, ValueId value) {
  return graph.typeOf(value).shape[1].pin();
}

/// Under Ulysses, keys and values with fewer heads than there are GPUs are repeated.
static int64_t keyRepeats(const Graph &graph, const Operation &attention, int64_t gpus) {
  return std::max<int64_t>(gpus / std::max<int64_t>(headsOf(graph, attention.operands[1]), 1), 1);
}

bool isSharedAttention(const Graph &forward, const Operation &operation) {
  return operation.info.is(OpClass::Attention) && operation.operands.size() >= 3 &&
         llvm::all_of(ArrayRef(operation.operands).take_front(3), [&](ValueId value) {
           return value && forward.typeOf(value).rank() == 4 && forward.storageOf(value).shards > 1;
         });
}

/// The result is kept both as attention made it and as it is traded back.
static void tradeHeads(Module &module, const Operation &attention,
                       const ParallelSettings &parallel) {
  Graph &graph = module.forward;
  if (int64_t heads = headsOf(graph, attention.operands[0]);
      heads % (parallel.context * parallel.tensor) != 0)
    throw Failure{.id = Diag::NotDivisible,
                  .message = fmt::format("the {} heads of `{}` do not divide among {} GPUs", heads,
                                         module.nameOf(attention.call),
                                         parallel.context * parallel.tensor),
                  .range = parallel.range};
  Size &bytes = graph.storageOf(attention.results[0]).bytes;
  if (attention.isTracked)
    bytes += bytes + keyAndValueBytes(graph, attention) *
                         (keyRepeats(graph, attention, parallel.context) - 1);
}

void splitContext(Module &module, const ParallelSettings &parallel) {
  std::optional<size_t> length = module.sizes.findSymbol(LengthDim);
  if (!length || module.isGeneration)
    throw Failure{.id = Diag::InvalidSetting,
                  .message = length ? "`Context` divides a whole sequence, so it cannot generate"
                                    : "`Context` divides the dim `seq`, which this model lacks",
                  .range = parallel.range};
  Graph &graph = module.forward;
  auto isAlongSequence = [&](Size size) { return module.sizes.dependsOn(size, *length); };
  for (Storage &storage : graph.storages) {
    const Shape &shape = graph.typeOf(storage.firstValue).shape;
    // A mask is shared by the heads, so under Ulysses each GPU needs all of it.
    bool isWholeMask = parallel.contextStyle == ContextStyle::Ulysses &&
                       llvm::count_if(shape, isAlongSequence) > 1 &&
                       (shape.size() < 4 || shape[1].identical(1));
    if (storage.role > Role::Input && isAlongSequence(storage.bytes) && !isWholeMask) {
      storage.bytes = ceilDiv(storage.bytes, parallel.context);
      storage.shards *= parallel.context;
    }
  }
  bool hasAttention = false;
  for (Operation &operation : graph.operations) {
    if (isAlongSequence(operation.scratch))
      operation.scratch = ceilDiv(operation.scratch, parallel.context);
    if (!isSharedAttention(graph, operation))
      continue;
    hasAttention = true;
    if (parallel.contextStyle == ContextStyle::Ulysses)
      tradeHeads(module, operation, parallel);
  }
  if (!hasAttention ||
      llvm::any_of(module.layers, [](const Layer &layer) { return layer.separateGroups > 0; }))
    module.doubts.emplace_back(
        "`Context` knows what GPUs exchange only for fused attention, and this model mixes its "
        "tokens in another way");
}

Size exchangedBytes(const Graph &forward, const Operation &attention,
                    const ParallelSettings &parallel, bool isBackward) {
  Size queries = localBytes(forward, attention.operands[0]);
  Size pairs = keyAndValueBytes(forward, attention);
  // The traded copies, and one of them as it is laid out to be sent.
  if (parallel.contextStyle == ContextStyle::Ulysses)
    return 2 * queries + pairs * keyRepeats(forward, attention, parallel.context);
  // What is being sent, beside either everything or the block in use and the one that is coming.
  Size passed =
      pairs * (parallel.contextStyle == ContextStyle::AllGather ? parallel.context + 1 : 3);
  Size wideQueries = localBytes(forward, attention.operands[0], DType::F32);
  // The sum so far, the block's result, and two steps of the formula that merges them.
  if (!isBackward)
    return passed + 4 * wideQueries;
  // The f32 gradients are updated in copies, and those of the keys and values go round too.
  return passed + 2 * wideQueries + 4 * keyAndValueBytes(forward, attention, DType::F32);
}

} // namespace willfit
