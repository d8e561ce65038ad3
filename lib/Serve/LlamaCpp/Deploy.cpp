// The answer is for the layers that were asked for, and for all of them if none were. llama.cpp's
// own `--fit` would rather move layers to the host than fail, so the command pins their number.
// It is left to choose the context, where that is unset.
#include "Serve/LlamaCpp/Deploy.h"

#include "Runtime/GpuBounds.h"
#include "Serve/LlamaCpp/Buffers.h"
#include "Support/Diagnostic.h"
#include "Support/Text.h"
#include "Support/Units.h"

namespace willfit::llamacpp {
namespace {

constexpr int64_t GiB = 1024 * MiB;

struct Usage {
  int64_t context;
  int64_t bytes;
};

/// The context that would take `bytes`, on the line between the two, rounded down.
int64_t interpolate(Usage low, Usage high, int64_t bytes, int64_t multiple) {
  double share =
      static_cast<double>(bytes - low.bytes) / static_cast<double>(high.bytes - low.bytes);
  int64_t context =
      low.context + static_cast<int64_t>(share * static_cast<double>(high.context - low.context));
  return std::max(context / multiple * multiple, low.context);
}

class Deployer {
public:
  Deployer(Module &module, const Network &network, const Settings &asked, bool isRehearsal)
      : module(module), asked(asked), given(*asked.engine), network(network),
        isRehearsal(isRehearsal), options(readOptions(asked)),
        placement(place(module, network, options, given)), capacity(asked.capacity()),
        cuda(contextBytes({asked.device ? asked.device->capability : 0})) {
    result.options = given;
  }

  Deployment run() {
    requireWholeBlocks();
    int64_t context = chooseContext();
    if (options.isOllama)
      chooseOllamaBatch(context);
    Plan plan(network, options, placement, context);
    Buffers buffers = sizeBuffers(plan);
    int count = std::max(placement.host, 1);
    auto load = [](const DeviceBuffers &device) { return device.total() + device.scratch; };
    ArrayRef used = ArrayRef(buffers.devices).take_front(count);
    result.fullest = std::ranges::max_element(used, {}, load) - used.begin();
    if (!isRehearsal) {
      for (int device = 0; device < count; ++device)
        result.gpus.push_back(describeDevice(module, plan, buffers, device));
      result.log = logOf(plan, buffers);
    }
    const DeviceBuffers &fullest = buffers.devices[result.fullest];
    result.gpuCount = count;
    result.weightBytes = fullest.model + fullest.projector;
    result.kvCacheBytes = fullest.caches();
    result.activationBytes = fullest.compute;
    result.kvCacheTokens = plan.context;
    result.maxConcurrency = static_cast<double>(options.sequences);
    result.hostBytes = hasGpus() ? buffers.devices.back().total() : 0;
    result.title = "llama.cpp " + options.release.name;
    if (hasGpus())
      needOfGpu(context, buffers);
    else
      needOfHost(fullest);
    pinOptions(plan, context, buffers);
    addDoubts(plan);
    addIdleOptions();
    return std::move(result);
  }

private:
  bool hasGpus() const { return placement.host > 0; }
  bool areLayersLeftToFit() const {
    return options.fitsItself && !options.gpuLayers && options.overrides.empty() &&
           options.hostExpertBlocks == 0 && !given.has("tensor_split");
  }
  ArrayRef<DeviceBuffers> gpusOf(const Buffers &buffers) const {
    return ArrayRef(buffers.devices).drop_back();
  }
  Buffers buffersAt(int64_t context) const {
    return sizeBuffers(Plan(network, options, placement, context));
  }
  /// What `--fit` may fill of each card: what is free once there is a CUDA context, less its
  /// margin.
  int64_t room() const {
    return capacity.bytes - capacity.driverBytes - cuda.expected - options.fitMarginBytes;
  }
  int64_t mostUsed(const Buffers &buffers) const {
    int64_t most = 0;
    for (const DeviceBuffers &gpu : gpusOf(buffers))
      most = std::max(most, gpu.total());
    return most;
  }

  void requireWholeBlocks() const {
    for (const CacheLayer &cache : network.caches)
      for (auto [name, type, size] :
           {std::tuple("cache_type_k", options.keyType, cache.keyHeadSize),
            std::tuple("cache_type_v", options.valueType, cache.valueHeadSize)})
        if (size % type->blockElements != 0)
          given.reject(name, fmt::format("a type whose blocks divide a head of {}", size));
  }

  int64_t trainedContext() const {
    // Without a cache, only the ubatch bears on memory.
    if (asked.contextLength <= 0 && !network.generates())
      return options.batch;
    if (asked.contextLength <= 0)
      throw Failure{.id = Diag::InvalidSetting,
                    .message = "this model does not say what context it was trained for",
                    .hint = "give `seq`, `context_length` or `LlamaCpp(ctx_size=...)`",
                    .range = given.range};
    return std::min(asked.contextLength, LongestContext / MostSequences);
  }

  int64_t chooseContext() {
    if (options.context)
      return *options.context > 0 ? *options.context : trainedContext();
    if (options.isOllama) {
      int64_t memory = capacity.bytes * placement.host;
      int64_t length = memory < 23 * GiB ? 4096 : memory < 47 * GiB ? 32768 : 262144;
      return std::min(length, trainedContext()) * options.sequences;
    }
    // Since v0.9.0 it gives each stream the trained context, and no longer all of them together.
    int64_t streams = options.release.isLean && options.fitsItself ? options.streams() : 1;
    int64_t most = trainedContext() * streams;
    int64_t least = options.fitLeastContext * streams;
    if (!options.fitsItself || !hasGpus() || capacity.bytes == 0 || least >= most)
      return most;
    return fitContext(least, most, CellPadding * streams);
  }

  /// As `--fit` does, by a straight line between the two ends.
  int64_t fitContext(int64_t least, int64_t most, int64_t multiple) {
    leastBuffers = buffersAt(least);
    int64_t atLeast = mostUsed(*leastBuffers);
    int64_t atMost = mostUsed(buffersAt(most));
    if (atMost <= room())
      return most;
    int64_t context =
        atLeast < room() ? interpolate({least, atLeast}, {most, atMost}, room(), multiple) : least;
    result.caveats.push_back(
        fmt::format("No context is set, so llama.cpp's `--fit` shortens it from {} to {}{} tokens.",
                    formatDigits(most), context > least ? "about " : "", formatDigits(context)));
    return context;
  }

  /// It takes a larger batch for a longer context, if there is room.
  void chooseOllamaBatch(int64_t context) {
    if (given.has("batch_size") || given.has("ubatch_size") || !hasGpus())
      return;
    int64_t length = context / options.sequences;
    int64_t usual = options.batch;
    options.batch = options.ubatch = length > 32768 ? 4 * usual : length > 4096 ? 2 * usual : usual;
    while (options.batch > usual && capacity.bytes > 0 && mostUsed(buffersAt(context)) > room())
      options.batch = options.ubatch /= 2;
  }

  int64_t ceilingOf(const Buffers &buffers) const {
    int64_t most = 0;
    for (const DeviceBuffers &gpu : gpusOf(buffers))
      most = std::max(most, gpu.total() + gpu.moreCompute + gpu.mostScratch);
    return capacity.driverBytes + cuda.most + most;
  }

  void needOfGpu(int64_t context, const Buffers &buffers) {
    const DeviceBuffers &fullest = buffers.devices[result.fullest];
    Need &need = result.need;
    need = {cuda.least + mostUsed(leastBuffers ? *leastBuffers : buffers),
            capacity.driverBytes + cuda.expected + fullest.total() + fullest.scratch,
            ceilingOf(buffers), "llama.cpp's buffers, CUDA's scratch pool and the CUDA context"};
    bool isSettled = isRehearsal && !leastBuffers && need.upperBytes > capacity.bytes;
    if (options.release.isUncertain && !isSettled) {
      Options other = options;
      other.release.isLean = !other.release.isLean;
      int64_t length = leastBuffers ? std::min(context, options.fitLeastContext) : context;
      need.upperBytes = std::max(need.upperBytes,
                                 ceilingOf(sizeBuffers(Plan(network, other, placement, length))));
      result.assumptions.push_back(fmt::format(
          "The compute buffer is that of {}; the ceiling allows for that of {} too.",
          options.release.isLean ? "v0.9.0" : "b9222", other.release.isLean ? "v0.9.0" : "b9222"));
    }
    // `--fit` sees the real context and buffers, so only what comes after it can pass its margin.
    if (leastBuffers)
      need.upperBytes =
          std::max({need.expectedBytes,
                    std::min(need.upperBytes, capacity.bytes - options.fitMarginBytes +
                                                  fullest.mostScratch + cuda.most - cuda.expected),
                    ceilingOf(*leastBuffers)});
    result.assumptions.push_back(fmt::format(
        "The CUDA context takes {} ({} to {}){}. Kernels borrow {} (up to {}) beside the buffers.",
        formatBytes(cuda.expected), formatBytes(cuda.least), formatBytes(cuda.most),
        capacity.driverBytes > 0 ? ", and the driver " + formatBytes(capacity.driverBytes) : "",
        formatBytes(fullest.scratch), formatBytes(fullest.mostScratch)));
    int64_t free = room() + options.fitMarginBytes;
    if (capacity.bytes > 0 && mostUsed(buffers) > free && !areLayersLeftToFit()) {
      result.refusal = "cudaMalloc failed: out of memory";
      if (!isRehearsal)
        result.longestLength = longestContext(context, mostUsed(buffers), free) / options.streams();
    }
  }

  /// Past its windows, memory is convex in the context, so a chord errs on the short side.
  int64_t longestContext(int64_t context, int64_t used, int64_t free) const {
    int64_t least = CellPadding * options.streams();
    int64_t atLeast = mostUsed(buffersAt(least));
    if (atLeast > free)
      return 0;
    while (used > free) {
      context =
          std::min(interpolate({least, atLeast}, {context, used}, free, least), context - least);
      if (context <= least)
        return least;
      used = mostUsed(buffersAt(context));
    }
    return context;
  }

  void needOfHost(const DeviceBuffers &host) {
    int64_t snapshots = checkedMultiply(
        options.checkpoints, host.states + (options.keepsWholeWindows ? 0 : host.windowedCaches));
    int64_t copies = snapshots + std::max<int64_t>(options.promptCacheBytes, 0);
    // The CPU's kernels convert activations into a work buffer, which is no larger than they are.
    result.need = {host.total(), host.total(),
                   host.total() + host.moreCompute + host.compute + copies, "llama.cpp's buffers"};
    if (copies > 0)
      result.assumptions.push_back(
          fmt::format("The ceiling has {} for the copies of prompts that the server keeps; "
                      "`cache_ram=0` and `ctx_checkpoints=0` turn them off.",
                      formatBytes(copies)));
    if (options.promptCacheBytes < 0)
      result.doubts.emplace_back("the server's cache of prompts has no limit");
  }

  void pinOptions(const Plan &plan, int64_t context, const Buffers &buffers) {
    auto pin = [&](StringRef name, EngineOption::Value value) {
      if (!given.has(name))
        result.options.set(name, std::move(value));
    };
    if (options.context || options.isOllama)
      pin("ctx_size", context);
    if (options.isOllama || asked.batch > 1)
      result.options.set("parallel", options.sequences);
    if (options.isOllama) {
      pin("batch_size", options.batch);
      pin("ubatch_size", options.ubatch);
    }
    if (plan.sequenceContext > asked.contextLength && asked.contextLength > 0 && !options.isUnified)
      result.caveats.push_back(fmt::format("The model was trained for a context of {} tokens.",
                                           formatDigits(asked.contextLength)));
    if (!hasGpus()) {
      result.options.set("n_gpu_layers", int64_t{0});
      return;
    }
    if (options.gpuLayers)
      return;
    // A file may have blocks for a draft head, which llama.cpp counts though it does not load them.
    if (options.isOllama || options.release.isTooOld)
      result.options.set("n_gpu_layers", int64_t{999});
    else
      result.options.set("n_gpu_layers", std::string("all"));
    if (areLayersLeftToFit() && capacity.bytes > 0 && mostUsed(buffers) > room())
      result.caveats.push_back(fmt::format(
          "This is with every layer on the GPU. Unless `n_gpu_layers` is set, {} keeps {} free by "
          "moving layers to the host, and runs more slowly.",
          options.isOllama ? "Ollama" : "llama.cpp's `--fit`",
          formatBytes(options.fitMarginBytes)));
  }

  void addDoubts(const Plan &plan) {
    auto doubtIf = [&](bool holds, StringRef clause) {
      if (holds)
        result.doubts.push_back(clause.str());
    };
    bool hasProjector = network.has(FileTensor::Part::Projector);
    bool loadsProjector = options.loadsProjector && (options.offloadsProjector || !hasGpus());
    doubtIf(loadsProjector && hasProjector,
            "the projector's compute buffer, which grows with its images, is not counted "
            "(`no_mmproj=True` serves text alone)");
    doubtIf(loadsProjector && !hasProjector && given.has("mmproj"), "the projector is not counted");
    doubtIf(given.has("model_draft"), "the draft model and its buffers are not counted");
    doubtIf(given.has("lora"), "the adapters of `lora` are not counted");
    doubtIf(options.release.isTooOld,
            "builds as old as this have other defaults, and offload other layers");
    doubtIf(placement.host > 1 && options.splitMode >= SplitMode::Row,
            "what GPUs exchange when they share a layer is not counted");
    doubtIf(!llvm::all_of(network.caches, std::mem_fn(&CacheLayer::isAttended)),
            "a cache is read by something other than attention, whose buffers are not counted");
    doubtIf(!plan.hasFlashKernel && plan.usesFlashAttention,
            "the usual CUDA build has no flash attention for these heads and cache types");
    // There, large products expand their quantized weights for cuBLAS.
    doubtIf(hasGpus() && asked.device && asked.device->capability == 70,
            "on Volta, the f16 copies of quantized weights in CUDA's scratch pool are not counted");
  }

  void addIdleOptions() {
    auto idleIf = [&](bool holds, StringRef name, StringRef reason) {
      if (const EngineOption *option = holds ? given.find(name) : nullptr)
        result.idleOptions.emplace_back(option->range,
                                        fmt::format("`{}` has no effect: {}", name, reason));
    };
    if (!hasGpus()) {
      for (StringRef name : {"cpu_moe", "n_cpu_moe", "override_tensor", "gpus", "tensor_split"})
        idleIf(true, name, "under `runtime = cpu` everything is on the host");
      idleIf(options.gpuLayers > 0, "n_gpu_layers", "under `runtime = cpu` there is no GPU");
      return;
    }
    for (StringRef name : {"cpu_moe", "n_cpu_moe"})
      idleIf(options.hostExpertBlocks > 0 && network.expertBlocks() == 0, name,
             "this model has no experts");
    idleIf(options.keepsWholeWindows && !network.hasWindows(), "swa_full",
           "llama.cpp runs this model without a sliding window");
    idleIf(options.splitMode == SplitMode::None, "tensor_split", "`split_mode` is `none`");
    idleIf(options.isUnified && given.flag("kv_unified") == false, "kv_unified",
           "without `parallel`, the server unifies its cache");
    for (size_t index : placement.unusedOverrides)
      idleIf(true, "override_tensor",
             fmt::format("`{}` matches no tensor that an earlier pattern leaves",
                         printable(options.overrides[index].pattern)));
  }

  Module &module;
  const Settings &asked;
  const EngineSettings &given;
  const Network &network;
  bool isRehearsal;
  Options options;
  Placement placement;
  Capacity capacity;
  ContextBytes cuda;
  /// Set if `--fit` chooses the context: the buffers at the shortest that it would take.
  std::optional<Buffers> leastBuffers;
  Deployment result;
};

} // namespace

Deployment deploy(Module &module, const Settings &asked) {
  return Deployer(module, lowerNetwork(module), asked, false).run();
}

Rehearsal rehearse(Module &module) {
  return
      [&module, network = lowerNetwork(module)](const Settings &asked, const Settings & /*pass*/) {
        return Deployer(module, network, asked, true).run();
      };
}

} // namespace willfit::llamacpp
