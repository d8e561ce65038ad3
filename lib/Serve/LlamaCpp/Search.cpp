// What `fit` may turn, and what remedies may offer.
#include "Serve/LlamaCpp/Deploy.h"
#include "Serve/LlamaCpp/Plan.h"

namespace willfit::llamacpp {

/// A context that llama.cpp chooses would grow into whatever another change frees.
static void holdContext(Settings &settings, int64_t context) {
  if (!readOptions(settings).context)
    settings.engine->set("ctx_size", context);
}

static int64_t requestsOf(const Settings &settings) {
  Options options = readOptions(settings);
  return options.isUnified ? settings.batch : options.sequences;
}

std::vector<Dial> dials(const Module &module, const Settings &asked, const Deployment &present) {
  constexpr int64_t LongestUntrained = 1 << 20;
  Network network;
  listTensors(module, network);
  Options options = readOptions(asked);
  int64_t context = present.kvCacheTokens;
  int64_t length = std::max(context / requestsOf(asked), CellPadding);
  int64_t trained = std::min(asked.contextLength, LongestContext / MostSequences);
  int64_t longest = trained > 0 ? trained : LongestUntrained;

  std::vector<Dial> all;
  all.push_back({"seq", "ctx_size", "longest context", padded(longest, CellPadding) / CellPadding,
                 [=](Settings &settings, int64_t step) {
                   int64_t each = std::min(step * CellPadding, longest);
                   settings.engine->set("ctx_size", each * requestsOf(settings));
                   return each;
                 },
                 trained > 0 ? "the model's own length" : ""});
  all.push_back({"batch", "parallel", "most sequences",
                 std::min(MostSequences, LongestContext / length),
                 [=](Settings &settings, int64_t step) {
                   settings.batch = step;
                   settings.engine->set("parallel", step);
                   settings.engine->set("ctx_size", length * step);
                   return step;
                 },
                 "the most that llama.cpp runs"});
  if (options.shares.empty())
    return all;
  all.push_back({"n_gpu_layers", "n_gpu_layers", "most layers on the GPU", network.blocks + 2,
                 [=](Settings &settings, int64_t step) {
                   holdContext(settings, context);
                   settings.engine->set("n_gpu_layers", step - 1);
                   return step - 1;
                 },
                 "all of them"});
  if (int64_t blocks = network.expertBlocks(); blocks > 0)
    all.push_back({"n_cpu_moe", "n_cpu_moe", "fewest layers of experts on the CPU", blocks + 1,
                   [=](Settings &settings, int64_t step) {
                     holdContext(settings, context);
                     settings.engine->unset("cpu_moe");
                     settings.engine->set("n_cpu_moe", blocks + 1 - step);
                     return blocks + 1 - step;
                   }});
  bool namesGpus = llvm::any_of(options.overrides, [](const auto &each) { return each.gpu > 0; });
  if (options.splitMode != SplitMode::None && !namesGpus) {
    int64_t most = std::min<int64_t>(MostGpus, network.blocks + 1);
    all.push_back({"gpus", "gpus", "fewest GPUs", most, [=](Settings &settings, int64_t step) {
                     holdContext(settings, context);
                     settings.engine->unset("tensor_split");
                     settings.engine->set("gpus", most + 1 - step);
                     return most + 1 - step;
                   }});
  }
  return all;
}

std::vector<Saving> savings(const Module &module, const Settings &asked,
                            const Deployment &present) {
  Network network = lowerNetwork(module);
  Options options = readOptions(asked);
  std::vector<Saving> all;
  auto offer = [&](std::vector<EngineOption> changes, std::string cost) {
    all.push_back(
        {[changes = std::move(changes), context = present.kvCacheTokens](Settings &settings) {
           holdContext(settings, context);
           for (const EngineOption &change : changes)
             settings.engine->set(change.name, change.value);
         },
         std::move(cost)});
  };
  bool hasGpus = !options.shares.empty();
  if (options.flashAttention == false)
    offer({{"flash_attn", true}}, "none, where the card has a kernel for it");
  if (options.keepsWholeWindows && network.hasWindows())
    offer({{"swa_full", false}}, "fewer cached prompts can be resumed");
  if (!hasGpus && options.promptCacheBytes != 0)
    offer({{"cache_ram", int64_t{0}}, {"ctx_checkpoints", int64_t{0}}},
          "earlier prompts are processed again");
  if (hasGpus && options.loadsProjector && options.offloadsProjector &&
      network.has(FileTensor::Part::Projector))
    offer({{"no_mmproj_offload", true}}, "images are encoded on the CPU");
  if (options.loadsProjector && network.has(FileTensor::Part::Projector) &&
      !asked.engine->has("mmproj"))
    offer({{"no_mmproj", true}}, "it takes no images");
  constexpr int64_t SmallUbatch = 128;
  if (options.ubatch > SmallUbatch)
    offer({{options.isOllama ? "batch_size" : "ubatch_size",
            std::max(options.ubatch / 4, SmallUbatch)}},
          "prompts are processed more slowly");

  bool hasWholeBlocks = llvm::all_of(network.caches, [](const CacheLayer &cache) {
    return cache.keyHeadSize % 32 == 0 && cache.valueHeadSize % 32 == 0;
  });
  auto offerCache = [&](StringRef name, std::string cost) {
    auto rowOf = [](const GgmlType *type) { return type->bytesOf(32); };
    if (network.caches.empty() || !hasWholeBlocks ||
        rowOf(options.keyType) + rowOf(options.valueType) <= 2 * rowOf(findGgmlType(name)))
      return;
    std::vector<EngineOption> changes{{"cache_type_k", name.str()}, {"cache_type_v", name.str()}};
    if (options.flashAttention == false)
      changes.insert(changes.begin(), {"flash_attn", true});
    offer(changes, std::move(cost));
  };
  offerCache("q8_0", "keys and values are rounded to 8 bits");
  if (hasGpus && options.hostExpertBlocks < network.expertBlocks())
    offer({{"cpu_moe", true}}, "the experts run on the CPU, in the host's memory");
  offerCache("q4_0", "keys and values are rounded to 4 bits, which can spoil answers");
  if (hasGpus && options.offloadsCaches && present.kvCacheBytes > 0)
    offer({{"no_kv_offload", true}}, "the cache is on the host, and each token is much slower");
  return all;
}

} // namespace willfit::llamacpp
