#include "Parallel/DeepSpeed.h"

#include "IR/Structure.h"

namespace willfit {

/// The width of what enters the last repeated block, or else of the first weight.
static int64_t findHiddenSize(const Module &module) {
  const Graph &graph = module.forward;
  std::vector<ValueId> candidates;
  if (std::vector<LayerId> blocks = repeatedBlocks(module); !blocks.empty())
    for (CallId call : module.layers[blocks.back()].calls)
      llvm::append_range(candidates, module.calls[call].inputs);
  for (const Weight &weight : module.weights)
    candidates.push_back(weight.value);
  for (ValueId value : candidates)
    if (const TensorType &type = graph.typeOf(value);
        isFloating(type.dtype) && type.rank() > 0 && !type.shape.back().dependsOnBatch())
      return type.shape.back().pin();
  return 0;
}

DeepSpeed::DeepSpeed(Builder &builder, const autograd::Tape &tape, const Settings &settings)
    : Replica(builder, tape, settings) {
  for (WeightId id : held) {
    if (!module.weights[id].isTrainable)
      continue;
    trainable.push_back(id);
    trainableElements = checkedAdd(trainableElements, elementsOf(id));
    largestElements = std::max(largestElements, elementsOf(id));
    dtype = tape.weight(id).dtype();
  }
  accumulationDType = zero.accumulationDType.value_or(dtype);
  bool isUlysses =
      parallel.context > 1 && parallel.contextStyle == ParallelSettings::ContextStyle::Ulysses;
  communicationDType = isUlysses ? DType::F32 : zero.communicationDType.value_or(dtype);
  bool needsWidth = !zero.reduceBucket || !zero.prefetchBucket || !zero.persistentWeight;
  hiddenSize = needsWidth ? findHiddenSize(module) : 0;
  bucketElements = zero.reduceBucket.value_or(checkedMultiply(hiddenSize, hiddenSize));
}

std::vector<Optimizer::Parameter> DeepSpeed::makeMasters(ArrayRef<int64_t> sizes) {
  masterGradients.resize(sizes.size());
  std::vector<Optimizer::Parameter> all;
  for (auto [size, gradient] : llvm::zip(sizes, masterGradients)) {
    all.push_back({flat(Role::OptimizerState, "master_weights", DType::F32, size), &gradient});
    // On the host, their gradients are there throughout.
    if (parallel.offloadsOptimizer)
      hostBytes += all.back().weight.type().bytes().value();
  }
  return all;
}

void DeepSpeed::updateMasters(effect::OptimizerStep update) {
  update.clipsGradients = false;
  runOptimizer(update);
  for (Tensor &gradient : masterGradients)
    gradient = {};
}

std::unique_ptr<Replica> makeZeroReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings) {
  const ParallelSettings &parallel = *settings.parallel;
  if (parallel.zero.stage == 3)
    return makeShardedWeights(builder, tape, settings);
  if (!settings.isTraining())
    return std::make_unique<Replica>(builder, tape, settings);
  bool isBf16 = llvm::any_of(builder.module.weights, [&](const Weight &weight) {
    return weight.isTrainable && builder.module.forward.typeOf(weight.value).dtype == DType::BF16;
  });
  bool sumsInF32 = parallel.zero.stage == 1 && isBf16 && !parallel.offloadsOptimizer &&
                   parallel.zero.accumulationDType == DType::F32;
  return parallel.zero.stage == 0 || sumsInF32 ? makeWholeGradients(builder, tape, settings)
                                               : makeFlatPartitions(builder, tape, settings);
}

} // namespace willfit
