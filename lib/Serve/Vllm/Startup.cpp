#include "Serve/Vllm/Startup.h"

#include "Support/Diagnostic.h"

#include <llvm/ADT/Sequence.h>

#include <cmath>

namespace willfit::vllm {

Startup::Startup(Module &module, const Settings &asked, EngineSettings &written)
    : outline(module, asked), options(readOptions(asked, outline, written)),
      pipeline(outline, options.layout.stages), paging(outline, pipeline, options),
      launches(planLaunches(outline, options)),
      requestedBytes(static_cast<int64_t>(
          std::ceil(static_cast<double>(options.card.totalBytes) * options.utilization))) {
  addWorkers(module);
  sizePool();
  if (options.fitsLength)
    options.length = std::max<int64_t>(longestLength(1), 1);
}

void Startup::addWorkers(Module &module) {
  std::vector<StageWeights> weights = loadWeights(outline, pipeline, options);
  for (auto [stage, own] : llvm::enumerate(weights)) {
    auto isAlike = [&, stage = stage, bytes = own.bytes](const Worker &other) {
      return other.stage > 0 && other.weightBytes == bytes &&
             other.blockBytes == paging.blockBytes[stage];
    };
    if (stage + 1 < weights.size() && llvm::any_of(workers, isAlike))
      continue;
    Worker worker{stage, own.bytes, own.hostBytes, paging.blockBytes[stage],
                  runProfile(module, outline, pipeline, stage, options, launches, own)};
    worker.nonTorch = nonTorchMemory(options);
    worker.graphs = graphMemory(options, pipeline.blocksOf(stage));
    const Profile &profile = worker.profile;
    // Kernels pad and repack the weights a little, and a compiler may fuse less than is counted.
    Estimate peak{profile.warmBytes / 4 * 3, profile.coldBytes,
                  checkedAdd(profile.coldBytes, profile.coldBytes / 6)};
    Estimate loaded{own.bytes - (own.bytes / 100), own.bytes,
                    checkedAdd(own.bytes, own.bytes / 100)};
    worker.charged = loaded + peak + worker.nonTorch +
                     (options.release.chargesGraphs() ? worker.graphs : Estimate());
    workers.push_back(std::move(worker));
  }
}

void Startup::sizePool() {
  int64_t needed = blocksToServe(options.requests, options.length);
  blocks = MostTokens;
  for (Worker &worker : workers) {
    worker.availableBytes = options.cacheBytes.value_or(
        requestedBytes > 0 ? requestedBytes - worker.charged.expected
                           : checkedMultiply(needed, worker.blockBytes));
    if (worker.blockBytes > 0)
      blocks = std::clamp<int64_t>(worker.availableBytes / worker.blockBytes, 0, blocks);
  }
  blocks = options.blockCount.value_or(blocks);
}

bool Startup::needsStateForEachSequence() const {
  return options.release.needsStateForEachSequence() && options.largestGraph > 0 &&
         paging.has(CacheKind::Span::State);
}

int64_t Startup::blocksToServe(int64_t requests, int64_t length) const {
  // One block is never given out, though older releases start without it.
  int64_t held = options.release.hasSecondRunner() || requests > 1 ? 1 : 0;
  return std::max(checkedMultiply(requests, paging.blocksFor(length)) + held,
                  needsStateForEachSequence() ? options.sequences : 0);
}

int64_t Startup::longestLength(int64_t requests) const {
  auto lengths = llvm::seq<int64_t>(1, options.length + 1);
  return std::partition_point(
             lengths.begin(), lengths.end(),
             [&](int64_t length) { return blocksToServe(requests, length) <= blocks; }) -
         lengths.begin();
}

double Startup::concurrency() const {
  return static_cast<double>(blocks) / static_cast<double>(paging.blocksFor(options.length));
}

int64_t Startup::cacheTokens() const {
  if (options.release.countsTokensByConcurrency())
    return checkedMultiply(blocks, options.length) / paging.blocksFor(options.length);
  return checkedMultiply(blocks / std::max<int64_t>(paging.groups(), 1),
                         paging.blockTokens * options.layout.context);
}

/// All that is on the card once vLLM runs with a pool of this size.
static Estimate heldOnCard(const Startup &startup, const Worker &worker, int64_t poolBytes) {
  const Options &options = startup.options;
  const Profile &profile = worker.profile;
  Estimate held = contextMemory(options) + worker.charged + Estimate::exactly(poolBytes);
  // The pool shrinks by whatever more is charged, so that leaves the total as it is.
  if (!options.cacheBytes && !options.blockCount && startup.requestedBytes > 0)
    held = contextMemory(options) + Estimate::exactly(worker.charged.expected + poolBytes);
  // Compiling is over before the pool is made.
  held = held + Estimate::exactly(profile.warmBytes - profile.coldBytes);
  if (!options.release.chargesGraphs())
    held = held + worker.graphs;
  // The sampler runs again after the graphs are captured, among the allocator's leftovers.
  int64_t leftovers = options.release.hasSecondRunner() ? 0 : 2 * profile.logitBytes;
  constexpr int64_t FlashInferWorkspace = 394 * MiB;
  bool usesFlashInfer =
      options.card.capability >= 100 ||
      (options.cacheFormat != CacheFormat::Model && options.card.capability != 90);
  return held +
         Estimate{0, 0,
                  leftovers + profile.unprofiledBytes + (usesFlashInfer ? FlashInferWorkspace : 0)};
}

static Need needOf(const Startup &startup, const Worker &worker, const Capacity &capacity) {
  const Options &options = startup.options;
  int64_t needed =
      checkedMultiply(startup.blocksToServe(options.requests, options.length), worker.blockBytes);
  int64_t pool = checkedMultiply(startup.blocks, worker.blockBytes);
  Estimate whole = heldOnCard(startup, worker, pool) + Estimate::exactly(capacity.driverBytes);
  Estimate need = whole;
  StringRef meaning = "weights, activations, the cache, CUDA graphs and the context";
  if (!options.cacheBytes && !options.blockCount && startup.requestedBytes > 0) {
    need = worker.charged + Estimate::exactly(needed + capacity.bytes - startup.requestedBytes);
    meaning = "weights, activations, overheads, the requests' cache, and the share of the card "
              "outside `gpu_memory_utilization`";
  } else if (needed > pool && capacity.bytes > 0) {
    need = Estimate::exactly(checkedAdd(capacity.bytes, needed - pool));
    meaning = "the card, and the cache that the given pool lacks";
  }
  // What lies outside the share must fit in what the share leaves.
  Estimate atStart =
      contextMemory(options) + Estimate::exactly(capacity.driverBytes + startup.requestedBytes);
  for (int64_t Estimate::*bound : {&Estimate::lower, &Estimate::expected, &Estimate::upper})
    if (int64_t most = std::max(whole.*bound, atStart.*bound); most > capacity.bytes)
      need.*bound = std::max(need.*bound, most);
  return {need.lower, need.expected, need.upper, meaning.str()};
}

static ServedGpu serve(Module &module, const Startup &startup, Worker &worker) {
  ServedGpu gpu{std::move(worker.profile.graph), static_cast<int64_t>(worker.stage),
                startup.pipeline.blocksOf(worker.stage)};
  // A pool that is too small is shown as the requests would need it.
  const Options &options = startup.options;
  int64_t blocks =
      std::max(startup.blocks, startup.blocksToServe(options.requests, options.length));
  gpu.cacheBytes = checkedMultiply(blocks, worker.blockBytes);
  std::vector<size_t> layers;
  for (const CacheKind &kind : startup.paging.kinds)
    llvm::copy_if(kind.layers, std::back_inserter(layers),
                  [&](size_t layer) { return startup.pipeline.stageAt(layer) == worker.stage; });
  // The layers draw on one pool, so each is shown with an equal part of it.
  int64_t left = gpu.cacheBytes;
  for (auto [index, layer] : llvm::enumerate(layers)) {
    const Operation &access = module.forward.operations[layer];
    int64_t part = left / static_cast<int64_t>(layers.size() - index);
    addResident(module, gpu.graph, {.range = access.range, .call = access.call}, "kv_cache",
                Role::Cache, part);
    left -= part;
  }
  return gpu;
}

Deployment deploy(Module &module, const Settings &asked) {
  Deployment deployment{.options = *asked.engine};
  Startup startup(module, asked, deployment.options);
  Capacity capacity = asked.capacity();
  std::vector<Need> needs;
  needs.reserve(startup.workers.size());
  for (const Worker &worker : startup.workers)
    needs.push_back(needOf(startup, worker, capacity));
  // A stage that cannot start comes first, and then the one that limits the pool.
  auto urgency = [&](size_t index) {
    const Worker &worker = startup.workers[index];
    bool isOver = capacity.bytes > 0 && needs[index].expectedBytes > capacity.bytes;
    return std::tuple(isOver ? needs[index].expectedBytes : 0,
                      -worker.availableBytes / std::max<int64_t>(worker.blockBytes, 1),
                      needs[index].expectedBytes);
  };
  for (size_t index = 0; index < needs.size(); ++index)
    if (urgency(index) > urgency(deployment.fullest))
      deployment.fullest = index;
  Need &need = deployment.need = needs[deployment.fullest];
  for (const Need &other : needs) {
    need.lowerBytes = std::max(need.lowerBytes, other.lowerBytes);
    need.expectedBytes = std::max(need.expectedBytes, other.expectedBytes);
    need.upperBytes = std::max(need.upperBytes, other.upperBytes);
  }

  const Options &options = startup.options;
  const Worker &fullest = startup.workers[deployment.fullest];
  const Profile &profile = fullest.profile;
  int64_t pool = checkedMultiply(startup.blocks, fullest.blockBytes);
  deployment.gpuCount = options.layout.gpus();
  deployment.weightBytes = fullest.weightBytes;
  deployment.kvCacheBytes =
      options.blockCount ? pool : std::max<int64_t>(fullest.availableBytes, 0);
  deployment.activationBytes =
      options.release.hasSecondRunner()
          ? profile.coldBytes - profile.lastingBytes + fullest.graphs.expected
          : profile.coldBytes;
  deployment.kvCacheTokens = startup.cacheTokens();
  deployment.maxConcurrency = startup.concurrency();
  deployment.hostBytes = fullest.hostBytes;
  int64_t spare = options.card.freeBytes - heldOnCard(startup, fullest, pool).expected;
  deployment.refusal = refusalOf(startup, fullest, capacity.bytes > 0 ? spare : 0);
  if (!deployment.refusal.empty() && startup.longestLength(1) < options.length)
    deployment.longestLength = startup.longestLength(1);
  deployment.title = "vLLM " + options.release.name;
  deployment.log = logOf(startup, fullest, deployment.activationBytes);
  addRemarks(startup, asked, deployment);
  for (Worker &worker : startup.workers)
    deployment.gpus.push_back(serve(module, startup, worker));
  return deployment;
}

} // namespace willfit::vllm
