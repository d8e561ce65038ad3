// The start-up log and the refusals, in words that can be searched for in vLLM's own output.
#include "Serve/Vllm/Startup.h"

#include "Support/Text.h"

namespace willfit::vllm {

static std::string inGiB(int64_t bytes) {
  return fmt::format("{:.2f}", static_cast<double>(bytes) / GiB);
}

std::vector<LogLine> logOf(const Startup &startup, const Worker &worker, int64_t activationBytes) {
  const Options &options = startup.options;
  const Release &release = options.release;
  const Profile &profile = worker.profile;
  std::vector<LogLine> log;
  if (startup.requestedBytes > 0 && !options.cacheBytes)
    log.push_back(
        {"Desired GPU memory utilization", startup.requestedBytes,
         fmt::format("{} of {} GiB", options.utilization, inGiB(options.card.totalBytes))});
  log.push_back({"Model loading took", worker.weightBytes});
  if (worker.hostBytes > 0)
    log.push_back({"Total CPU offloaded parameters", worker.hostBytes});
  std::string batch = fmt::format("{} and {}", counted(options.tokens, "token"),
                                  counted(options.sequences, "sequence"));
  if (int64_t images = profiledImages(startup.launches, options))
    batch = counted(images, "image") + ", " + batch;
  if (release.hasSecondRunner())
    log.push_back({"consumed memory (weights + non-torch)",
                   worker.weightBytes + worker.nonTorch.expected + profile.lastingBytes});
  bool hasGraphs = options.largestGraph > 0;
  log.push_back({"peak activation", activationBytes,
                 batch + (release.hasSecondRunner() && hasGraphs ? ", with the graphs" : "")});
  if (!release.hasSecondRunner())
    log.push_back({"non-torch memory", worker.nonTorch.expected});
  if (hasGraphs)
    log.push_back({release.minor >= 18 ? "Estimated CUDA graph memory" : "Graph capturing took",
                   worker.graphs.expected, release.chargesGraphs() ? "" : "outside the share"});
  if (startup.paging.has(CacheKind::Span::State) && startup.paging.groups() > 1)
    log.push_back(
        {"Setting attention block size to", counted(startup.paging.blockTokens, "token")});
  if (startup.paging.paddingLayers > 0)
    log.push_back({"Add padding layers", std::to_string(startup.paging.paddingLayers)});
  log.push_back({"Available KV cache memory", std::max<int64_t>(worker.availableBytes, 0),
                 worker.availableBytes < 0 ? inGiB(-worker.availableBytes) + " GiB short"
                 : startup.requestedBytes == 0 && !options.cacheBytes ? "the least that will do"
                                                                      : ""});
  log.push_back({"GPU KV cache size", formatDigits(startup.cacheTokens()) + " tokens",
                 formatDigits(startup.blocks) + " blocks"});
  log.push_back(
      {fmt::format("Maximum concurrency for {} tokens per request", formatDigits(options.length)),
       fmt::format("{:.2f}x", startup.concurrency())});
  return log;
}

static std::string tooLittleCache(const Startup &startup, const Worker &worker) {
  const Options &options = startup.options;
  int64_t needed = startup.paging.blocksFor(options.length);
  if (startup.needsStateForEachSequence() && needed < startup.blocks)
    return fmt::format("max_num_seqs ({}) exceeds available Mamba cache blocks ({}).",
                       options.sequences, startup.blocks);
  if (!options.release.isV1())
    return fmt::format("The model's max seq len ({}) is larger than the maximum number of tokens "
                       "that can be stored in KV cache ({}).",
                       options.length, startup.cacheTokens());
  std::string text = fmt::format(
      "To serve at least one request with the model's max seq len ({}), {} GiB KV cache is needed, "
      "which is larger than the available KV cache memory ({} GiB).",
      options.length, inGiB(checkedMultiply(needed, worker.blockBytes)),
      inGiB(checkedMultiply(startup.blocks, worker.blockBytes)));
  if (int64_t longest = startup.longestLength(1))
    text += fmt::format(" The estimated maximum model length is {}.", longest);
  return text;
}

std::string refusalOf(const Startup &startup, const Worker &worker, int64_t spareBytes) {
  const Options &options = startup.options;
  const Card &card = options.card;
  int64_t free = card.freeBytes - contextMemory(options).expected;
  if (card.totalBytes > 0 && free < startup.requestedBytes)
    return fmt::format("Free memory on device ({}/{} GiB) on startup is less than desired GPU "
                       "memory utilization ({}, {} GiB).",
                       inGiB(std::max<int64_t>(free, 0)), inGiB(card.totalBytes),
                       options.utilization, inGiB(startup.requestedBytes));
  if (card.totalBytes > 0 && worker.weightBytes > free)
    return "Failed to load model - not enough GPU memory.";
  if (worker.availableBytes <= 0 && !options.blockCount)
    return "No available memory for the cache blocks.";
  if (startup.blocks < startup.blocksToServe(1, options.length))
    return tooLittleCache(startup, worker);
  return spareBytes < 0 ? "CUDA out of memory." : "";
}

} // namespace willfit::vllm
