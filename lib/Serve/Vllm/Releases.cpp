// docs/vllm.md gives the logs that each figure is from.
#include "Serve/Vllm/Releases.h"

#include "Serve/Vllm/Options.h"

namespace willfit::vllm {

Release readRelease(const EngineSettings &engine) {
  const EngineOption *given = engine.find("version");
  if (!given)
    return {};
  const std::string *written = std::get_if<std::string>(&given->value);
  StringRef text = written ? StringRef(*written) : "";
  text.consume_front("v");
  uint16_t major = 0;
  uint16_t minor = 0;
  if (text.consumeInteger(10, major) || !text.consume_front(".") ||
      text.consumeInteger(10, minor) || !(text.empty() || text.starts_with(".")))
    engine.reject("version", "a release in quotes, as in `\"0.19\"`");
  return {major > 0 ? INT_MAX : minor, fmt::format("{}.{}", major, minor)};
}

Estimate operator+(const Estimate &a, const Estimate &b) {
  return {checkedAdd(a.lower, b.lower), checkedAdd(a.expected, b.expected),
          checkedAdd(a.upper, b.upper)};
}

static Estimate inMiB(int64_t lower, int64_t expected, int64_t upper) {
  return {lower * MiB, expected * MiB, upper * MiB};
}

Estimate contextMemory(const Options &options) {
  Estimate context = options.card.isHopperClass()   ? inMiB(450, 520, 700)
                     : options.card.isAmpereClass() ? inMiB(350, 420, 520)
                                                    : inMiB(100, 330, 480);
  if (options.layout.gpus() == 1)
    return context;
  return context + (options.card.hasNvlink() ? inMiB(300, 1000, 1600) : inMiB(50, 200, 500));
}

Estimate nonTorchMemory(const Options &options) {
  struct Row {
    int since;
    /// In MiB, for one GPU of each class.
    int64_t hopper, ampere, other;
    /// What the buffers of collectives add.
    int64_t hopperShared, ampereShared, otherShared;
  };
  static constexpr auto Rows = std::to_array<Row>({{0, 135, 95, 60, 430, 600, 200},
                                                   {18, 255, 95, 60, 1890, 600, 200},
                                                   {31, 330, 190, 105, 1890, 600, 60}});
  const Row &row = *llvm::find_if(
      llvm::reverse(Rows), [&](const Row &each) { return each.since <= options.release.minor; });
  const Card &card = options.card;
  const Layout &layout = options.layout;
  int64_t own = card.isHopperClass() ? row.hopper : card.isAmpereClass() ? row.ampere : row.other;
  int64_t shared = card.isHopperClass()   ? row.hopperShared
                   : card.isAmpereClass() ? row.ampereShared
                                          : row.otherShared;
  if (layout.tensor * layout.data > 1)
    return inMiB(0, own + shared, own + (card.hasNvlink() ? 2400 : 700));
  // A pipeline has loaded most of its libraries by the time that vLLM starts to measure.
  return inMiB(0, layout.stages > 1 ? std::min(own, row.other + 10) : own, own + 230);
}

/// Sizes are 1, 2, 4, by eights to 256, and then by sixteens.
static int64_t capturedSizes(int64_t largest) {
  return std::min<int64_t>(std::bit_width(static_cast<uint64_t>(largest)), 3) +
         (std::min<int64_t>(largest, 256) / 8) + (std::max<int64_t>(largest - 256, 0) / 16);
}

Estimate graphMemory(const Options &options, int64_t blocks) {
  if (options.largestGraph == 0)
    return {};
  constexpr int64_t KiB = 1024;
  bool isRecent = options.release.hasSecondRunner();
  int64_t eachBlock = (isRecent ? 225 : 320) * KiB;
  // FlashAttention 3 keeps partial results for the largest batch of a whole graph.
  int64_t eachRow = options.card.isHopperClass() ? (isRecent ? 900 : 680) * KiB : 0;
  int64_t bytes = (60 * MiB) + (eachRow * options.largestGraph) +
                  (eachBlock * blocks * capturedSizes(options.largestGraph));
  // Before 0.12 there were more sizes, and logs vary far more.
  return {bytes / 4, bytes, options.release.minor < 12 ? bytes * 5 : bytes * 7 / 4};
}

} // namespace willfit::vllm
