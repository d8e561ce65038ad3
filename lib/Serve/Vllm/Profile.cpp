// The order is that of `profile_run` in vLLM's model runners.
#include "Serve/Vllm/Profile.h"

#include <llvm/Support/MathExtras.h>

namespace willfit::vllm {

int64_t profiledImages(const Launches &launches, const Options &options) {
  int64_t each = launches.imageTokens;
  if (each == 0 || !options.profilesImages)
    return 0;
  int64_t inPrompt =
      std::clamp<int64_t>(options.length / each, 1, std::max<int64_t>(options.images, 1));
  return std::clamp<int64_t>(options.tokens / each, 1, options.sequences * inPrompt);
}

void addResident(Module &module, Graph &graph, const Storage &at, StringRef name, Role role,
                 int64_t bytes) {
  ValueId value(graph.values.size());
  Storage storage{bytes, role, value, at.range, at.call, name};
  graph.residents.push_back(graph.values.add(
      {&module.types.emplace_back(DType::U8, ArrayRef<Size>(bytes)), graph.storages.add(storage)}));
}

namespace {

class Profiler {
public:
  Profiler(Module &module, const Outline &outline, const Pipeline &pipeline, size_t stage,
           const Options &options, const Launches &launches)
      : module(module), outline(outline), pipeline(pipeline), stage(stage), options(options),
        launches(launches), graph(profile.graph), at(&outline.graph.operations.front()) {}

  Profile run(const StageWeights &weights) {
    // Values keep their ids, so that reports can tell whose the weights are.
    graph.values = outline.graph.values;
    graph.storages = outline.graph.storages;
    for (const HeldWeight &weight : weights.held) {
      if (!weight.name.empty()) {
        addResident(module, graph, outline.graph.storageOf(weight.value), weight.name, weight.role,
                    weight.bytes);
        continue;
      }
      graph.storageOf(weight.value).bytes = weight.bytes;
      graph.residents.push_back(weight.value);
    }
    begin(phase::Prefill);
    prepare();
    encode();
    compile();
    replay(false, options.tokens, outline.rows);
    if (stage + 1 == pipeline.size() && outline.vocabulary > 0)
      sample();
    profile.coldBytes = std::max(profile.coldBytes, profile.warmBytes);
    profile.unprofiledBytes =
        std::max(profile.unprofiledBytes, checkedMultiply(launches.scanBytes, options.tokens));
    return std::move(profile);
  }

private:
  int64_t itemBytes() const { return info(options.dtype).bits / 8; }

  void begin(StringRef name) {
    graph.operations.push_back(
        {.effect = Effect::Phase, .call = at->call, .range = at->range, .info = {name}});
  }

  ValueId allocate(StringRef name, int64_t rows, int64_t columns, DType dtype,
                   Role role = Role::Activation) {
    const TensorType *&type = types[{rows, columns, dtype}];
    if (!type)
      type = &module.types.emplace_back(dtype, Shape{rows, columns});
    int64_t bytes = checkedMultiply(checkedMultiply(rows, columns), info(dtype).bits / 8);
    ValueId value(graph.values.size());
    graph.values.add({type, graph.storages.add({bytes, role, value, at->range, at->call, name})});
    graph.operations.push_back({.effect = Effect::Allocate,
                                .call = at->call,
                                .range = at->range,
                                .info = {name},
                                .results = {value}});
    live = checkedAdd(live, bytes);
    int64_t &peak = isCompiling ? profile.coldBytes : profile.warmBytes;
    peak = std::max(peak, live);
    return value;
  }

  ValueId allocateBytes(StringRef name, int64_t bytes) {
    return allocate(name, 1, bytes, DType::U8, Role::Temporary);
  }

  void allocateLasting(StringRef name, int64_t bytes) {
    allocateBytes(name, bytes);
    profile.lastingBytes += bytes;
  }

  void release(ValueId value) {
    live -= graph.storageOf(value).bytes.value();
    graph.operations.push_back(releaseAfter(*at, value));
  }

  ValueId allocateHidden(StringRef name) {
    return allocate(name, options.tokens, outline.width, options.dtype);
  }

  void prepare() {
    if (options.release.hasSecondRunner()) {
      // How often each request has given each token, for the penalties.
      if (stage + 1 == pipeline.size() && outline.vocabulary > 0)
        allocateLasting("output_bin_counts",
                        checkedMultiply(outline.vocabulary, 4 * options.sequences));
    } else {
      allocateLasting("cublas_workspace", (options.card.isHopperClass() ? 32 : 8) * MiB);
    }
    if (stage > 0)
      allocateLasting("intermediate_tensors",
                      checkedMultiply(2 * options.tokens * itemBytes(), outline.width));
  }

  void encode() {
    int64_t images = profiledImages(launches, options);
    if (images == 0)
      return;
    if (options.copiesEncoder)
      images = llvm::divideCeilSigned(images, options.layout.tensor);
    allocate("pixel_values", images, launches.pixelBytes / itemBytes(), options.dtype, Role::Input);
    replay(true, images, 1);
  }

  /// A model with an encoder is handed embeddings, so its lookup is not compiled.
  void compile() {
    if (!options.compiles || !options.release.benchmarksEmbedding() || stage > 0 ||
        !outline.lookup || outline.hasEncoder)
      return;
    at = outline.lookup;
    isCompiling = true;
    int64_t table = outline.graph.storageOf(at->operands[0]).bytes.value();
    for (ValueId value : {allocateBytes("autotuning_table", table),
                          allocateHidden("autotuning_output"), allocateHidden("autotuning_output")})
      release(value);
    isCompiling = false;
  }

  /// The launches of the encoder or of this stage, for `rows` where the pass had `rowsOfPass`.
  void replay(bool isEncoder, int64_t rows, int64_t rowsOfPass) {
    std::multimap<size_t, ValueId> deaths;
    auto releaseUntil = [&](size_t operation) {
      for (; !deaths.empty() && deaths.begin()->first <= operation; deaths.erase(deaths.begin()))
        release(deaths.begin()->second);
    };
    for (const Launch &launch : launches.all) {
      if (launch.isEncoder != isEncoder ||
          (!isEncoder && pipeline.stageAt(launch.operation) != stage))
        continue;
      releaseUntil(launch.operation);
      at = &outline.graph.operations[launch.operation];
      int64_t columns = llvm::divideCeilSigned(launch.bytes, rowsOfPass * itemBytes());
      ValueId result = allocate(launch.name, rows, columns, options.dtype);
      if (!launch.isKept)
        deaths.emplace(launch.death, result);
      if (launch.scratchBytes > 0)
        release(allocateBytes("scratch", launch.scratchBytes));
      if (launch.workspaceBytes > 0)
        runExperts(launch);
    }
    releaseUntil(SIZE_MAX);
  }

  /// Every replica's tokens reach this GPU's experts.
  void runExperts(const Launch &launch) {
    int64_t tokens = options.tokens * options.layout.data;
    int64_t bytes = checkedMultiply(launch.workspaceBytes, tokens);
    ValueId gathered;
    if (options.layout.data > 1)
      gathered = allocate("gathered_tokens", 2 * tokens, outline.width, options.dtype,
                          Role::Communication);
    // gpt-oss's kernels for Hopper and later allocate their own.
    bool isOwn = outline.family.hasOwnExpertKernels && options.card.isHopperClass();
    if (!options.release.keepsExpertWorkspace() || isOwn)
      release(allocateBytes("expert_workspace", bytes));
    else if (bytes > workspace)
      allocateLasting("expert_workspace", bytes - std::exchange(workspace, bytes));
    if (gathered)
      release(gathered);
  }

  /// Every GPU of the last stage gathers all the logits, and samples from them.
  void sample() {
    using enum DType;
    at = &outline.graph.operations[outline.head];
    begin(phase::Decode);
    int64_t rows = options.sequences;
    SmallVector<ValueId> held{allocate("last_hidden_states", rows, outline.width, options.dtype)};
    auto add = [&](StringRef name, DType dtype) {
      return held.emplace_back(allocate(name, rows, outline.vocabulary, dtype));
    };
    add("logits", options.dtype);
    profile.logitBytes = checkedMultiply(4 * rows, outline.vocabulary);
    switch (options.release.sampler()) {
    case Sampler::Sorting:
      add("float_logits", F32);
      add("sorted_logits", F32);
      add("sorted_indices", I64);
      // A segmented radix sort keeps its keys and its indices twice over.
      add("sort_scratch", F32);
      add("sort_scratch", I64);
      add("sort_scratch", I64);
      break;
    case Sampler::Pivoting:
      add("float_logits", F32);
      // A row for each multiprocessor, of which an H100 has this many.
      held.push_back(
          allocate("top_k_buffer", std::min<int64_t>(rows, 132), outline.vocabulary, F32));
      add("probabilities", F32);
      add("exponential_noise", F32);
      break;
    case Sampler::Gumbel:
      // It samples greedily here. A real request's temperature takes a copy in f32.
      profile.unprofiledBytes = profile.logitBytes;
      break;
    }
    for (ValueId value : held)
      release(value);
  }

  Module &module;
  const Outline &outline;
  const Pipeline &pipeline;
  size_t stage;
  const Options &options;
  const Launches &launches;
  Profile profile;
  Graph &graph;
  /// Whose place in the source new operations take.
  const Operation *at;
  std::map<std::tuple<int64_t, int64_t, DType>, const TensorType *> types;
  int64_t live = 0;
  int64_t workspace = 0;
  bool isCompiling = false;
};

} // namespace

Profile runProfile(Module &module, const Outline &outline, const Pipeline &pipeline, size_t stage,
                   const Options &options, const Launches &launches, const StageWeights &weights) {
  return Profiler(module, outline, pipeline, stage, options, launches).run(weights);
}

} // namespace willfit::vllm
