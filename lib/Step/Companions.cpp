#include "Step/Companions.h"

#include "IR/Structure.h"
#include "Parallel/Fsdp.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

static Size bytesUnder(const Module &module, LayerId layer) {
  Size bytes = 0;
  for (WeightId id : module.weightsUnder(layer))
    bytes += module.forward.storageOf(module.weights[id].value).bytes;
  return bytes;
}

static Tensor makeBlock(Builder &builder, Role role, StringRef name, Size bytes) {
  llvm::SaveAndRestore origin(builder.at, {builder.module.layers[RootLayer].range, {}, role});
  return Kernel(name, builder).make({DType::U8, bytes});
}

/// The reference is sharded as the model is. FSDP keeps its root's weights gathered after a call,
/// unless the root is its only unit.
static Size referenceBytes(const Module &module, const Settings &settings) {
  Size whole = bytesUnder(module, RootLayer);
  if (!settings.parallel || !settings.parallel->shardsWeights())
    return whole;
  const ParallelSettings &parallel = *settings.parallel;
  Size shard = ceilDiv(whole, parallel.shards());
  if (parallel.shardDType && parallel.parameterDType)
    shard = ceilDiv(shard * info(*parallel.shardDType).bits, info(*parallel.parameterDType).bits);
  if (parallel.offloadsParameters)
    shard = 0;
  if (parallel.sharding != ParallelSettings::Sharding::Fsdp ||
      (parallel.fsdp.reshardsAfterForward && gathersReferenceWhole(settings)))
    return shard;
  for (LayerId block :
       parallel.fsdp.reshardsAfterForward ? repeatedBlocks(module) : std::vector<LayerId>())
    whole = whole - bytesUnder(module, block);
  return shard + std::max(whole, Size(0));
}

static Tensor makeVllmShare(Builder &builder, const Settings &settings) {
  if (!settings.device) {
    builder.addDoubt("vLLM takes a share of the card, and no `device` says how large that is");
    return {};
  }
  builder.addDoubt("vLLM's CUDA graphs and its sampler may take more than its share");
  auto bytes = static_cast<int64_t>(settings.objective->vllmMemory *
                                    static_cast<double>(settings.device->capacityBytes));
  if (bytesUnder(builder.module, RootLayer).value() >= bytes)
    builder.addDoubt("vLLM's share is too small for its copy of the weights");
  return makeBlock(builder, Role::Cache, "vllm", bytes);
}

std::vector<Tensor> makeCompanions(Builder &builder, const Settings &settings) {
  std::vector<Tensor> companions;
  if (!settings.objective)
    return companions;
  if (settings.objective->usesReference && settings.lora) {
    builder.addCaveat("The reference is the same model with its adapters switched off.");
  } else if (settings.objective->usesReference) {
    builder.addCaveat("The reference is a frozen copy of the model, counted among the parameters "
                      "at the peak.");
    companions.push_back(makeBlock(builder, Role::Reference, "reference_model",
                                   referenceBytes(builder.module, settings)));
  }
  if (settings.objective->vllm == ObjectiveSettings::Vllm::Colocated)
    companions.push_back(makeVllmShare(builder, settings));
  return companions;
}

Tensor gatherAllWeights(Builder &builder) {
  return makeBlock(builder, Role::Communication, "gathered_weights",
                   bytesUnder(builder.module, RootLayer));
}

} // namespace willfit
