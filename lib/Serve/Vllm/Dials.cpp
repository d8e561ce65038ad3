// What `fit` may turn, and the changes that are offered when a model does not fit.
#include "Serve/Vllm/Startup.h"

#include "IR/Structure.h"
#include "Serve/ServingRuntime.h"

#include <numeric>

namespace willfit::vllm {

/// Whether vLLM can split the model so: it divides heads, and copies or divides those of the cache.
static bool canSplit(const Outline &outline, int64_t gpus) {
  const Graph &graph = outline.graph;
  for (auto [index, operation] : llvm::enumerate(graph.operations)) {
    std::optional<CacheAccess> access = cacheAccessAt(graph, index);
    bool isAttention = operation.info.is(OpClass::Attention);
    if (!isAttention && !(access && !access->isState && access->axis == 2))
      continue;
    const TensorType &type = graph.typeOf(operation.operands[0]);
    int64_t heads = type.rank() == 4 ? std::max<int64_t>(type.shape[1].value(), 1) : gpus;
    if (heads % gpus != 0 && (isAttention || gpus % heads != 0))
      return false;
  }
  return outline.width % gpus == 0;
}

/// From one GPU up: tensor parallelism as far as a node's eight, and then a pipeline.
static std::vector<std::pair<int64_t, int64_t>> layoutsOf(const Outline &outline) {
  constexpr int64_t Node = 8;
  int64_t widest = 1;
  while (widest < Node && canSplit(outline, 2 * widest))
    widest *= 2;
  std::vector<std::pair<int64_t, int64_t>> layouts;
  for (int64_t gpus : {1, 2, 4, 8, 16, 24, 32, 48, 64})
    if (int64_t tensor = std::min(gpus, widest);
        gpus / tensor <= std::max<int64_t>(outline.blocks, 1))
      layouts.emplace_back(tensor, gpus / tensor);
  return layouts;
}

static void setLayout(Settings &settings, const Layout &layout) {
  EngineSettings &engine = *settings.engine;
  settings.parallel.reset();
  for (auto [option, count] : {std::pair{"tensor_parallel_size", layout.tensor},
                               {"pipeline_parallel_size", layout.stages},
                               {"data_parallel_size", layout.data},
                               {"decode_context_parallel_size", layout.context}})
    if (count > 1)
      engine.set(option, count);
    else
      engine.unset(option);
  if (layout.splitsByExpert)
    engine.set("enable_expert_parallel", true);
}

std::vector<Dial> dialsOf(const Module &module, const Settings &asked) {
  constexpr int64_t LongestUnstated = 1 << 20;
  Outline outline(module, asked);
  EngineSettings written = *asked.engine;
  Options options = readOptions(asked, outline, written);
  bool hasLength = outline.ownLength > 0;
  Dial length{"seq",
              "max_model_len",
              "longest context",
              hasLength ? std::min(outline.ownLength, MostTokens) : LongestUnstated,
              [](Settings &settings, int64_t step) {
                settings.dims.erase(LengthDim.str());
                settings.engine->set("max_model_len", step);
                return step;
              },
              hasLength ? "the model's own length" : ""};
  Dial requests{"batch",
                "",
                "most requests at once",
                options.sequences * options.layout.data,
                [](Settings &settings, int64_t step) { return settings.batch = step; },
                "`max_num_seqs`"};
  std::vector<std::pair<int64_t, int64_t>> layouts = layoutsOf(outline);
  Dial gpus{"gpus", "tensor_parallel_size", "fewest GPUs", std::ssize(layouts),
            [layouts, present = options.layout](Settings &settings, int64_t step) {
              Layout layout = present;
              std::tie(layout.tensor, layout.stages) = layouts.end()[-step];
              layout.context = std::gcd(layout.context, layout.tensor);
              setLayout(settings, layout);
              return layout.gpus();
            }};
  return {length, requests, gpus};
}

std::vector<Saving> savingsOf(const Module &module, const Settings &asked) {
  Outline outline(module, asked);
  EngineSettings written = *asked.engine;
  Options options = readOptions(asked, outline, written);
  std::vector<Saving> savings;
  auto offer = [&](bool applies, StringRef option, const EngineOption::Value &value,
                   StringRef cost) {
    if (applies)
      savings.push_back(
          {[=](Settings &settings) { settings.engine->set(option, value); }, cost.str()});
  };
  constexpr double HighShare = 0.95;
  constexpr int64_t FewSequences = 32;
  constexpr int64_t FewTokens = 2048;
  bool hasWholeCard = options.card.freeBytes == options.card.totalBytes;
  bool isSized = options.cacheBytes || options.blockCount;
  offer(hasWholeCard && !isSized && options.utilization < HighShare, "gpu_memory_utilization",
        HighShare, "leaves less of the card for anything else");
  double roomy = roomyUtilization(options);
  offer(options.card.totalBytes > 0 && roomy < options.utilization, "gpu_memory_utilization", roomy,
        "leaves room for the context and CUDA graphs");
  int64_t sequences = std::max(FewSequences, options.requests);
  offer(options.sequences > sequences, "max_num_seqs", sequences,
        fmt::format("runs at most {} requests at once", sequences));
  offer(options.tokens > FewTokens && options.sequences <= FewTokens &&
            (options.release.isV1() && asked.engine->flag("enable_chunked_prefill") != false),
        "max_num_batched_tokens", FewTokens, "reads long prompts more slowly");
  offer(options.dtype == DType::F32, "dtype", std::string("float16"), "rounds the weights");
  offer(outline.hasEncoder,
        options.release.minor >= 17 ? "language_model_only" : "limit_mm_per_prompt",
        options.release.minor >= 17 ? EngineOption::Value(true)
                                    : std::string(R"({"image":0,"video":0})"),
        "takes no images");
  offer(options.largestGraph > 0, "enforce_eager", true, "decodes more slowly");
  int capability = options.card.capability;
  offer(options.cacheFormat == CacheFormat::Model && (capability == 0 || capability >= 80),
        "kv_cache_dtype", std::string("fp8"), "rounds the keys and values");
  offer(!module.hasQuantizedWeights && !asked.quantize && (capability == 0 || capability >= 75),
        "quantization", std::string("fp8"), "rounds the weights to 8 bits");
  if (!asked.quantize && !asked.engine->has("quantization"))
    savings.push_back({[](Settings &settings) {
                         settings.quantize = {.text = "AWQ()",
                                              .format = QuantizeSettings::Format::AWQ,
                                              .group = 128};
                       },
                       "needs a checkpoint with 4-bit weights"});
  return savings;
}

} // namespace willfit::vllm
