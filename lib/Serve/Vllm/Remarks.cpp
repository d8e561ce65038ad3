// What the figures rest on, what they leave out, and the options that change nothing.
#include "Serve/Vllm/Startup.h"

#include "Support/Text.h"

namespace willfit::vllm {

static void addAssumptions(const Startup &startup, const Settings &asked, Deployment &deployment) {
  const Options &options = startup.options;
  std::vector<std::string> &assumptions = deployment.assumptions;
  assumptions.push_back(fmt::format("`vllm serve` {}, in {}, with nothing else on the card",
                                    options.release.name, options.dtype));
  if (llvm::any_of(startup.workers, [](const Worker &worker) {
        return worker.profile.coldBytes > worker.profile.warmBytes;
      }))
    deployment.caveats.emplace_back("The figures are for a first start. Once the compiled model is "
                                    "cached, the activation peak is lower and the cache larger.");
  if (startup.outline.ownLength == 0 && !asked.engine->has("max_model_len") &&
      !asked.dims.contains("seq"))
    deployment.caveats.push_back(
        fmt::format("The model states no length of its own, so `max_model_len` is its `seq`, {}.",
                    options.length));
  if (profiledImages(startup.launches, options) > 0)
    deployment.caveats.push_back(fmt::format("The largest image is taken to make {} tokens; "
                                             "`image_height` and `image_width` change that.",
                                             formatDigits(startup.launches.imageTokens)));
  if (options.layout.data > 1)
    deployment.caveats.push_back(
        fmt::format("The cache and the concurrency are those of each of the {} replicas.",
                    options.layout.data));
}

static void addDoubts(const Startup &startup, const Settings &asked, Deployment &deployment) {
  const Options &options = startup.options;
  const Outline &outline = startup.outline;
  std::vector<std::string> &doubts = deployment.doubts;
  if (options.release.minor < Release::Oldest || options.release.minor > Release::Newest)
    doubts.push_back(
        fmt::format("vLLM's rules are known from 0.{} to 0.{}", Release::Oldest, Release::Newest));
  if (!outline.family.doubt.empty())
    doubts.push_back(outline.family.doubt.str());
  else if (startup.paging.hasUnevenPages)
    doubts.emplace_back("vLLM may refuse layers whose pages are not multiples of each other");
  if (outline.ownLength > 0 && options.length > outline.ownLength)
    doubts.push_back(
        fmt::format("vLLM refuses a `max_model_len` past the model's {} tokens, unless "
                    "its positions are scaled",
                    formatDigits(outline.ownLength)));
  if (asked.engine->has("speculative_config"))
    doubts.emplace_back("speculative decoding's draft model, cache and logits are not counted");
  if (outline.hasEncoder && !options.profilesImages)
    doubts.emplace_back(
        "with `skip_mm_profiling`, nothing is set aside for an image's activations");
  if (asked.quantize && asked.quantize->format == QuantizeSettings::Format::GGUF)
    doubts.emplace_back("vLLM's loader of GGUF files may expand some of their tensors");
  if (options.card.capability > 0 &&
      options.card.capability < (options.release.hasSecondRunner() ? 75 : 70))
    doubts.push_back(fmt::format("vLLM {} has no kernels for this card", options.release.name));
}

static void findIdleOptions(const Startup &startup, const Settings &asked, Deployment &deployment) {
  const Options &options = startup.options;
  const Outline &outline = startup.outline;
  auto idleIf = [&](bool isIdle, std::initializer_list<StringRef> names, StringRef where) {
    for (StringRef name : names)
      if (const EngineOption *given = isIdle ? asked.engine->find(name) : nullptr)
        deployment.idleOptions.emplace_back(given->range,
                                            fmt::format("`{}` has no effect {}", name, where));
  };
  idleIf(!startup.paging.has(CacheKind::Span::State),
         {"mamba_cache_mode", "mamba_cache_dtype", "mamba_ssm_cache_dtype"},
         "on a model without recurrent layers");
  idleIf(outline.window == 0, {"disable_sliding_window", "disable_hybrid_kv_cache_manager"},
         "on a model without windows");
  idleIf(!outline.hasEncoder && options.images > 0,
         {"limit_mm_per_prompt", "skip_mm_profiling", "mm_encoder_tp_mode"},
         "on a model without an image encoder");
  idleIf(options.adapterSlots == 0, {"max_loras", "max_lora_rank", "fully_sharded_loras"},
         "without `enable_lora`");
  idleIf(options.layout.splitsByExpert && options.layout.expertShards() == 1,
         {"enable_expert_parallel"}, "without tensor or data parallelism");
  idleIf(asked.engine->flag("enforce_eager") == true, {"max_cudagraph_capture_size"},
         "with `enforce_eager`");
}

void addRemarks(const Startup &startup, const Settings &asked, Deployment &deployment) {
  addAssumptions(startup, asked, deployment);
  addDoubts(startup, asked, deployment);
  findIdleOptions(startup, asked, deployment);
}

} // namespace willfit::vllm
