// The defaults are those of `EngineArgs` and `VllmConfig`, for the OpenAI server.
#include "Serve/Vllm/Options.h"

#include "IR/Structure.h"
#include "Serve/Vllm/Outline.h"
#include "Support/Diagnostic.h"

#include <llvm/Support/JSON.h>

namespace willfit::vllm {

[[noreturn]] static void refuseAt(SourceRange range, std::string message) {
  throw Failure{.id = Diag::InvalidSetting, .message = std::move(message), .range = range};
}

Layout readLayout(const Settings &asked) {
  constexpr int64_t MostOfOneKind = 256;
  const EngineSettings &engine = *asked.engine;
  ParallelSettings given = asked.parallel.value_or(ParallelSettings());
  if (given.sharding > ParallelSettings::Sharding::Ddp || given.context > 1)
    refuseAt(given.range, "of the values of `parallel`, vLLM takes `Tensor`, `Pipeline`, `DDP` "
                          "and `ExpertParallel`");
  auto count = [&](StringRef option, int64_t setting) {
    std::optional<int64_t> own = engine.integer(option, 1, MostOfOneKind);
    if (own && setting > 1 && *own != setting)
      engine.reject(option, fmt::format("{}, as `parallel` says", setting));
    if (setting > MostOfOneKind)
      refuseAt(given.range, fmt::format("`{}` can be {} at most", option, MostOfOneKind));
    return own.value_or(setting);
  };
  Layout layout{count("tensor_parallel_size", given.tensor),
                count("pipeline_parallel_size", given.stages),
                count("data_parallel_size", given.data * given.replicas * given.expert),
                count("decode_context_parallel_size", 1),
                engine.flag("enable_expert_parallel").value_or(given.expert > 1)};
  if (layout.tensor % layout.context != 0)
    engine.reject("decode_context_parallel_size",
                  fmt::format("a divisor of `tensor_parallel_size`, {}", layout.tensor));
  return layout;
}

/// Nothing for `auto`.
static std::optional<DType> floatOption(const EngineSettings &engine, StringRef option) {
  using enum DType;
  static constexpr auto Words = std::to_array<StringRef>(
      {"auto", "bfloat16", "bf16", "float16", "half", "f16", "float32", "float", "f32"});
  size_t index = engine.choice(option, Words).value_or(0);
  return index == 0 ? std::nullopt : std::optional(index < 3 ? BF16 : index < 6 ? F16 : F32);
}

DType readDType(const Settings &asked) {
  int capability = asked.device ? asked.device->capability : 0;
  bool lacksBf16 = capability > 0 && capability < 80;
  std::optional<DType> given = floatOption(*asked.engine, "dtype");
  if (given == DType::BF16 && lacksBf16)
    asked.engine->reject("dtype", "`float16` on a card below compute capability 8.0");
  DType dtype = given.value_or(asked.dtype.value_or(DType::BF16));
  if (!isHalf(dtype) && dtype != DType::F32)
    refuseAt(asked.engine->range, fmt::format("vLLM runs in f16, bf16 or f32, not {}", dtype));
  return dtype == DType::BF16 && lacksBf16 ? DType::F16 : dtype;
}

int64_t readImageLimit(const EngineSettings &engine) {
  constexpr int64_t Unlimited = 999;
  constexpr StringRef Option = "limit_mm_per_prompt";
  constexpr StringRef Wanted = R"(JSON with a count for each kind, as in `'{"image": 2}'`)";
  bool isTextOnly = engine.flag("language_model_only").value_or(false);
  StringRef text = engine.string(Option).value_or("{}");
  if (text.count('{') + text.count('[') > 16)
    engine.reject(Option, Wanted);
  std::optional<llvm::json::Value> parsed = llvm::expectedToOptional(llvm::json::parse(text));
  if (!parsed || !parsed->getAsObject())
    engine.reject(Option, Wanted);
  auto limitOf = [&](StringRef kind, int64_t usual) {
    const llvm::json::Value *limit = parsed->getAsObject()->get(kind);
    if (limit && limit->getAsObject())
      limit = limit->getAsObject()->get("count");
    int64_t count = limit ? limit->getAsInteger().value_or(-1) : usual;
    if (count < 0)
      engine.reject(Option, Wanted);
    return std::min(count, Unlimited);
  };
  // A video goes through the same encoder.
  return isTextOnly ? 0 : std::max(limitOf("image", Unlimited), limitOf("video", 0));
}

static QuantizeSettings onLoad(const EngineSettings &engine, StringRef method) {
  using enum QuantizeSettings::Format;
  SourceRange range = engine.find("quantization")->range;
  if (method == "fp8" || method == "fp8_per_tensor")
    return {.text = "FP8(block=-1)", .range = range, .format = FP8};
  if (method == "fp8_per_block")
    return {.text = "FP8()", .range = range, .format = FP8, .group = 128};
  if (method == "bitsandbytes")
    return {.text = "NF4(double_quant=True)", .range = range, .group = 64, .quantizesScales = true};
  engine.reject("quantization", "`fp8`, `fp8_per_tensor`, `fp8_per_block` or `bitsandbytes`, "
                                "unless the checkpoint is quantized or `quantize` is set");
}

std::optional<QuantizeSettings> readQuantization(const Settings &asked) {
  std::optional<StringRef> method = asked.engine->string("quantization");
  if (!asked.quantize && !method)
    return std::nullopt;
  QuantizeSettings quantize = asked.quantize ? *asked.quantize : onLoad(*asked.engine, *method);
  // vLLM has a kernel for every format, and for its experts.
  auto keepPacked = [](QuantizeSettings &format) {
    format.dequantizes = format.upcasts = false;
    format.packsExperts = true;
  };
  keepPacked(quantize);
  llvm::for_each(quantize.others, keepPacked);
  return quantize;
}

static Card cardOf(const Settings &asked) {
  Capacity capacity = asked.capacity();
  int64_t free = capacity.bytes - capacity.driverBytes;
  if (!asked.device)
    return {free, free};
  const Device &device = *asked.device;
  return {device.capacityBytes - device.driverBytes, free, device.capability,
          StringRef(device.product).contains_insensitive("a100")};
}

double roomyUtilization(const Options &options) {
  auto free = static_cast<double>(options.card.freeBytes);
  auto outside = static_cast<double>(contextMemory(options).upper +
                                     (options.release.chargesGraphs() ? 0 : GiB));
  double share = std::min(options.release.utilization() * free, free - outside) /
                 static_cast<double>(std::max<int64_t>(options.card.totalBytes, 1));
  return std::max(std::floor((share * 1000) + 1e-6), 1.0) / 1000;
}

namespace {

class OptionReader {
public:
  OptionReader(const Settings &asked, const Outline &outline, EngineSettings &written)
      : asked(asked), engine(*asked.engine), outline(outline), written(written) {}

  Options read() {
    options.release = readRelease(engine);
    options.card = cardOf(asked);
    options.layout = readLayout(asked);
    options.dtype = readDType(asked);
    writeLayout();
    if (options.dtype == DType::F32 && !engine.has("dtype"))
      written.set("dtype", std::string("float32"));
    readUtilization();
    readLength();
    readBatches();
    readCache();
    readGraphs();
    readWeights();
    return options;
  }

private:
  bool isOn(StringRef option) const { return engine.flag(option).value_or(false); }

  void writeLayout() {
    const Layout &layout = options.layout;
    for (auto [option, count] : {std::pair{"tensor_parallel_size", layout.tensor},
                                 {"pipeline_parallel_size", layout.stages},
                                 {"data_parallel_size", layout.data}})
      if (count > 1 && !engine.has(option))
        written.set(option, count);
    if (layout.splitsByExpert && !engine.has("enable_expert_parallel"))
      written.set("enable_expert_parallel", true);
  }

  void readUtilization() {
    constexpr StringRef Option = "gpu_memory_utilization";
    options.utilization = engine.real(Option, 0.001, 1).value_or(options.release.utilization());
    // A budget is for the whole process, so the share must leave room for the rest.
    if (engine.has(Option) || !asked.budget || asked.capacity().driverBytes > 0)
      return;
    options.utilization = roomyUtilization(options);
    written.set(Option, options.utilization);
  }

  void readLength() {
    constexpr StringRef Option = "max_model_len";
    const EngineOption *given = engine.find(Option);
    using Value = EngineOption::Value;
    options.fitsLength =
        given && (given->value == Value(int64_t{-1}) || given->value == Value(std::string("auto")));
    int64_t own = std::min(outline.ownLength > 0 ? outline.ownLength : outline.rows, MostTokens);
    if (isOn("disable_sliding_window") && outline.window > 0)
      own = std::min(own, outline.window);
    if (given) {
      options.length = options.fitsLength ? own : *engine.integer(Option, 1, MostTokens);
      return;
    }
    auto seq = asked.dims.find(LengthDim);
    options.length = seq == asked.dims.end() ? own : std::min(seq->second, MostTokens);
    if (seq != asked.dims.end() || outline.ownLength == 0)
      written.set(Option, options.length);
  }

  void readBatches() {
    const Card &card = options.card;
    const Release &release = options.release;
    bool isLarge = release.isV1() && card.totalBytes >= 70 * GiB && !card.isA100;
    std::optional<int64_t> tokens = engine.integer("max_num_batched_tokens", 1, MostTokens);
    std::optional<int64_t> sequences = engine.integer("max_num_seqs", 1, MostSequences);
    options.requests = llvm::divideCeilSigned(asked.batch, options.layout.data);
    options.sequences = sequences.value_or(isLarge ? 1024 : 256);
    if (options.requests > options.sequences) {
      if (sequences || options.requests > MostSequences)
        engine.reject("max_num_seqs",
                      fmt::format("at least {}, for `batch` requests at once", options.requests));
      written.set("max_num_seqs", options.sequences = options.requests);
    }
    bool isChunked =
        engine.flag("enable_chunked_prefill").value_or(release.isV1() || options.length > 32768);
    int64_t usual = isLarge && release.hasSecondRunner() && card.totalBytes >= 160 * GiB ? 16384
                    : isLarge                                                            ? 8192
                                                                                         : 2048;
    if (!isChunked)
      usual = std::max(usual, options.length);
    options.tokens = tokens.value_or(std::min(usual, options.sequences * options.length));
    if (!isChunked && options.tokens < options.length)
      engine.reject(
          "max_num_batched_tokens",
          fmt::format("at least `max_model_len`, {}, without chunked prefill", options.length));
    int64_t least = sequences.value_or(options.requests);
    if (tokens && *tokens < least)
      engine.reject("max_num_batched_tokens", fmt::format("at least `max_num_seqs`, {}", least));
    if (options.tokens < least)
      written.set("max_num_batched_tokens", options.tokens = least);
    options.sequences = std::min(options.sequences, options.tokens);
  }

  void readCache() {
    static constexpr auto Formats = std::to_array<StringRef>(
        {"auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc", "fp8_ds_mla"});
    static constexpr auto Modes = std::to_array<StringRef>({"none", "align", "all"});
    size_t format = engine.choice("kv_cache_dtype", Formats).value_or(0);
    options.cacheFormat = format < 3                     ? CacheFormat::Model
                          : format + 1 == Formats.size() ? CacheFormat::Fp8Latent
                                                         : CacheFormat::Fp8;
    options.cacheBytes = engine.integer("kv_cache_memory_bytes", 1, int64_t{1} << 50);
    options.blockCount = engine.integer("num_gpu_blocks_override", 1, MostTokens);
    options.blockTokens = engine.integer("block_size", 1, 1 << 16);
    options.keepsWholeWindows = isOn("disable_hybrid_kv_cache_manager");
    options.keepsWholeWindows |= isOn("disable_sliding_window");
    options.convolutionDType = floatOption(engine, "mamba_cache_dtype");
    options.stateDType = floatOption(engine, "mamba_ssm_cache_dtype");
    auto mode = static_cast<StateMode>(engine.choice("mamba_cache_mode", Modes).value_or(0));
    bool isRecent = options.release.hasSecondRunner();
    if (!engine.flag("enable_prefix_caching").value_or(isRecent))
      return;
    // Only Mamba's kernels can give the state at each block's end.
    if (mode == StateMode::None && !isRecent)
      mode = StateMode::All;
    options.stateMode =
        mode == StateMode::All && outline.family.scansInChunks ? mode : StateMode::Align;
  }

  void readGraphs() {
    bool isEager = isOn("enforce_eager");
    options.compiles = !isEager && options.release.isV1();
    int64_t usual =
        options.release.minor < 11 ? 512 : std::min<int64_t>(2 * options.sequences, 512);
    if (outline.family.largestGraph > 0)
      usual = outline.family.largestGraph;
    int64_t largest = engine.integer("max_cudagraph_capture_size", 0, 1 << 16).value_or(usual);
    options.largestGraph = isEager ? 0 : std::min(largest, options.tokens);
  }

  void readWeights() {
    static constexpr auto EncoderModes = std::to_array<StringRef>({"weights", "data"});
    options.offloadedBytes =
        static_cast<int64_t>(engine.real("cpu_offload_gb", 0, 1e6).value_or(0) * GiB);
    options.quantizesOnLoad = !asked.quantize && engine.has("quantization");
    int capability = options.card.capability;
    if (std::optional<QuantizeSettings> format = readQuantization(asked))
      options.repeatsScales = format->format == QuantizeSettings::Format::FP8 &&
                              format->group > 0 && capability > 0 &&
                              capability < (options.release.hasSecondRunner() ? 90 : 89);
    options.images = readImageLimit(engine);
    options.profilesImages = !isOn("skip_mm_profiling");
    options.copiesEncoder = engine.choice("mm_encoder_tp_mode", EncoderModes) == 1;
    options.shardsAdapters = isOn("fully_sharded_loras");
    int64_t slots = engine.integer("max_loras", 1, 1 << 16).value_or(1);
    options.adapterSlots = engine.flag("enable_lora").value_or(asked.lora.has_value()) ? slots : 0;
    // vLLM's ranks are powers of two.
    auto ownRank = static_cast<int64_t>(
        asked.lora ? llvm::PowerOf2Ceil(std::max<int64_t>(asked.lora->rank, 16)) : 16);
    options.adapterRank = engine.integer("max_lora_rank", 1, 1 << 16).value_or(ownRank);
    if (asked.lora && options.adapterSlots > 0) {
      written.set("enable_lora", true);
      written.set("max_lora_rank", options.adapterRank);
    }
  }

  const Settings &asked;
  const EngineSettings &engine;
  const Outline &outline;
  EngineSettings &written;
  Options options;
};

} // namespace

Options readOptions(const Settings &asked, const Outline &outline, EngineSettings &written) {
  return OptionReader(asked, outline, written).read();
}

} // namespace willfit::vllm
