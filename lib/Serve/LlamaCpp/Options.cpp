#include "Serve/LlamaCpp/Options.h"

#include "IR/Structure.h"
#include "Support/Diagnostic.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/VersionTuple.h>

#include <numeric>

namespace willfit::llamacpp {

/// The builds whose logs or graphs show each behaviour.
constexpr int64_t OldestBuild = 7772;
constexpr int64_t LastBuildWithoutEmbeddingInput = 7780;
constexpr int64_t LastBuildWithoutTurning = 8193;
constexpr int64_t MeasuredBuild = 9222;

static Release readRelease(const EngineSettings &given) {
  if (!given.has("version"))
    return {.name = "v0.9.0", .isLean = true, .isUncertain = true};
  std::string written = llvm::join(given.strings("version"), ",");
  StringRef text = written;
  int64_t build = 0;
  if (StringRef digits = text.drop_front(text.starts_with("b"));
      !digits.getAsInteger(10, build) && build > 0)
    return {.name = fmt::format("b{}", build),
            .hasEmbeddingInput = build > LastBuildWithoutEmbeddingInput,
            .turnsQuantizedCaches = build > LastBuildWithoutTurning,
            .isUncertain = build > MeasuredBuild,
            .isTooOld = build < OldestBuild};
  text.consume_front("v");
  llvm::VersionTuple version;
  if (version.tryParse(text) || !version.getMinor())
    given.reject("version", R"(a build, as "b9222", or a release, as "v0.9.0")");
  return {
      .name = "v" + text.str(), .isLean = true, .isUncertain = version < llvm::VersionTuple(0, 9)};
}

/// `on`, `off` or `auto`, which gives nothing.
static std::optional<bool> readSwitch(const EngineSettings &given, StringRef name) {
  const EngineOption *option = given.find(name);
  if (!option || !std::holds_alternative<std::string>(option->value))
    return given.flag(name);
  size_t index = given.choice(name, {"off", "on", "auto"}).value_or(2);
  return index == 2 ? std::nullopt : std::optional(index == 1);
}

static const GgmlType *readCacheType(const EngineSettings &given, StringRef name) {
  static constexpr auto Names = std::to_array<StringRef>(
      {"f16", "f32", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"});
  return findGgmlType(Names[given.choice(name, Names).value_or(0)]);
}

/// A list, or text with commas.
static std::vector<std::string> readItems(const EngineSettings &given, StringRef name) {
  std::vector<std::string> items;
  for (const std::string &text : given.strings(name))
    for (StringRef item : llvm::split(text, ','))
      items.push_back(item.trim().str());
  return items;
}

static std::vector<double> readAmounts(const EngineSettings &given, StringRef name) {
  constexpr double Most = 1e9;
  std::vector<double> amounts;
  for (const std::string &item : readItems(given, name))
    for (StringRef part : llvm::split(item, '/')) {
      double &amount = amounts.emplace_back();
      bool isGood = !part.getAsDouble(amount) && amount >= 0 && amount <= Most;
      if (!isGood || std::ssize(amounts) > MostGpus)
        given.reject(name, fmt::format("up to {} numbers, none of them negative", MostGpus));
    }
  return amounts;
}

static std::optional<int64_t> readGpuLayers(const EngineSettings &given) {
  constexpr StringRef Name = "n_gpu_layers";
  const EngineOption *option = given.find(Name);
  int64_t count = option && std::holds_alternative<std::string>(option->value)
                      ? (given.choice(Name, {"auto", "all"}) == 0 ? -1 : -2)
                      : given.integer(Name, -2, INT32_MAX).value_or(-1);
  return count == -1 ? std::nullopt : std::optional<int64_t>(count == -2 ? INT32_MAX : count);
}

static std::vector<double> readShares(const EngineSettings &given, SplitMode mode) {
  std::vector<double> shares = readAmounts(given, "tensor_split");
  int64_t count =
      given.integer("gpus", 1, MostGpus).value_or(std::max<int64_t>(std::ssize(shares), 1));
  if (std::ssize(shares) > count)
    given.reject("tensor_split", fmt::format("no longer than `gpus`, which is {}", count));
  // The cards are alike, so it does not matter which one is the main one.
  given.integer("main_gpu", 0, MostGpus - 1);
  if (mode == SplitMode::None)
    return {1};
  shares.resize(count);
  if (llvm::all_of(shares, [](double share) { return share == 0; }))
    shares.assign(count, 1);
  double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double &share : shares)
    share /= total;
  return shares;
}

static std::vector<TensorOverride> readOverrides(const EngineSettings &given, int gpus) {
  std::vector<TensorOverride> overrides;
  for (StringRef item : readItems(given, "override_tensor")) {
    auto [pattern, buffer] = item.split('=');
    int gpu = 0;
    if (buffer == "CPU" || buffer == "CUDA_Host")
      overrides.push_back({pattern.str(), std::nullopt});
    else if (buffer.consume_front("CUDA") && !buffer.getAsInteger(10, gpu) && gpu >= 0 &&
             gpu < gpus)
      overrides.push_back({pattern.str(), gpu});
    else
      given.reject("override_tensor",
                   fmt::format("`PATTERN=CPU`, or `PATTERN=CUDAn` with n less than {}", gpus));
  }
  return overrides;
}

std::optional<int64_t> askedLength(const Settings &asked) {
  auto found = asked.dims.find(LengthDim);
  return found == asked.dims.end() ? std::nullopt : std::optional(found->second);
}

static void readSequences(const Settings &asked, Options &options) {
  const EngineSettings &given = *asked.engine;
  int64_t parallel = given.integer("parallel", -1, MostSequences).value_or(-1);
  if (parallel == 0 || (parallel > 0 && parallel < asked.batch))
    given.reject("parallel", fmt::format("at least the batch, which is {}", asked.batch));
  if (asked.batch > MostSequences)
    fail(Diag::InvalidSetting, "llama.cpp runs at most {} sequences, and the batch is {}",
         MostSequences, asked.batch);
  std::optional<bool> isUnified = given.flag("kv_unified");
  // A server that chooses its own slots unifies their cache, whatever it is told.
  if (parallel > 0 || asked.batch > 1 || options.isOllama) {
    options.sequences = std::max(parallel, asked.batch);
    options.isUnified = isUnified.value_or(false);
  }
  options.context = given.integer("ctx_size", 0, LongestContext);
  if (std::optional<int64_t> length = askedLength(asked); length && !options.context) {
    int64_t requests = options.isUnified ? asked.batch : options.sequences;
    if (*length > LongestContext / requests)
      fail(Diag::InvalidSetting, "llama.cpp's context is at most {} tokens",
           formatDigits(LongestContext));
    options.context = std::max<int64_t>(*length, 1) * requests;
  }
}

Options readOptions(const Settings &asked) {
  constexpr int64_t LargestBatch = 1 << 20;
  const EngineSettings &given = *asked.engine;
  auto isOn = [&](StringRef name) { return given.flag(name).value_or(false); };
  Options options;
  options.release = readRelease(given);
  options.isOllama = given.choice("preset", {"ollama"}).has_value();
  readSequences(asked, options);
  options.batch = given.integer("batch_size", 1, LargestBatch)
                      .value_or(options.isOllama ? options.ubatch : options.batch);
  options.ubatch =
      given.integer("ubatch_size", 0, LargestBatch).value_or(options.isOllama ? 0 : options.ubatch);
  options.ubatch = options.ubatch > 0 ? std::min(options.ubatch, options.batch) : options.batch;
  options.flashAttention = readSwitch(given, "flash_attn");
  options.keyType = readCacheType(given, "cache_type_k");
  options.valueType = readCacheType(given, "cache_type_v");
  if (options.valueType->isQuantized() && options.flashAttention == false)
    given.reject("cache_type_v", "`f16`, `bf16` or `f32` without flash attention");
  options.keepsWholeWindows = isOn("swa_full");
  options.offloadsCaches = !isOn("no_kv_offload");
  options.offloadsOperations = !isOn("no_op_offload");
  options.givesEmbeddings = isOn("embeddings");

  options.gpuLayers = readGpuLayers(given);
  options.hostExpertBlocks = given.integer("n_cpu_moe", 0, INT32_MAX).value_or(0);
  if (isOn("cpu_moe"))
    options.hostExpertBlocks = INT32_MAX;
  options.splitMode = static_cast<SplitMode>(
      given.choice("split_mode", {"none", "layer", "row", "tensor"}).value_or(1));
  options.shares = readShares(given, options.splitMode);
  options.overrides = readOverrides(given, options.gpuCount());
  if (!asked.runtime->hasDeviceMemory()) {
    options.shares.clear();
    options.overrides.clear();
  }

  options.fitsItself =
      readSwitch(given, "fit").value_or(true) && options.splitMode != SplitMode::Tensor;
  std::vector<double> margins = readAmounts(given, "fit_target");
  options.fitMarginBytes =
      MiB * (margins.empty() ? 1024 : static_cast<int64_t>(std::ranges::min(margins)));
  options.fitLeastContext =
      given.integer("fit_ctx", 1, LongestContext).value_or(options.fitLeastContext);
  options.loadsProjector = !isOn("no_mmproj");
  options.offloadsProjector = !isOn("no_mmproj_offload");
  options.promptCacheBytes = MiB * given.integer("cache_ram", -1, INT32_MAX).value_or(8192);
  options.checkpoints = given.integer("ctx_checkpoints", 0, 1 << 16).value_or(options.checkpoints);
  return options;
}

} // namespace willfit::llamacpp
