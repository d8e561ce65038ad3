// The floor rises with the value, so bisection finds its limit. Reserved memory does not: ResNet-18
// can fit at a batch of 433 and not at 428, which packs worse into the allocator's segments. So
// bisection only gives a candidate. The values below it are then tried, from the top down, and each
// failure puts the answer under it.
//
// Such failures have been seen as far as 18% below a value that fits, so each value in the third
// under the answer is tried, and a sample of the rest. Where that third is too many replays, it is
// sampled too, and if any of the sample fails, the answer keeps as much distance again.
#include "Analysis/Fit.h"

#include "Analysis/Neighbours.h"
#include "Analysis/ServingFit.h"
#include "IR/Structure.h"

namespace willfit {

namespace {

/// A search ends here, which only a symbol that no size depends on can reach.
constexpr int64_t SearchHorizon = int64_t{1} << 40;

class Search {
public:
  Search(const Program &program, const Analysis &analysis, size_t symbol)
      : neighbours(program, analysis, 0), symbol(symbol),
        present(analysis.sizes.symbols()[symbol].size.value()),
        isCompiled(analysis.settings.compiles()) {
    constexpr int64_t MostEventsReplayed = 3'000'000;
    int64_t events = 1;
    for (const Rank &rank : analysis.ranks)
      events += std::ssize(rank.events) - static_cast<int64_t>(rank.memory.firstEvent);
    mostProbes = std::max(MostEventsReplayed / events, SampleSize);
  }

  /// A value that reaches the verdict, where the next one that the model takes does not.
  int64_t boundary(Verdict wanted, int64_t known, int64_t limit) {
    neighbours.allowAnalyses(200);
    auto holds = [&](int64_t value) { return probe(value, wanted).value_or(false); };
    // Small values can be errors, as an image smaller than its kernels is, so start from one that
    // works.
    int64_t best = std::max(known, std::min(present, limit));
    while (best > known && !holds(best))
      best = std::max(best / 2, known);
    // A model may take only multiples of some number, which then becomes the stride.
    for (int64_t stride = 1; stride > 0; stride = distanceToNext(best, wanted, limit))
      best += stride * furthest((limit - best) / stride,
                                [&](int64_t steps) { return holds(best + (steps * stride)); });
    return best;
  }

  /// The largest value up to `limit` with no failure under it. There is none up to `known`.
  int64_t unbroken(Verdict wanted, int64_t known, int64_t limit) {
    int64_t candidate = boundary(wanted, known, limit);
    neighbours.allowAnalyses(isCompiled ? CompiledSampleSize : SampleSize);
    bool isSampled = std::min(candidate / 3, candidate - known) > mostProbes;
    int64_t lowestFailure = candidate + 1;
    for (int64_t value = candidate - 1; value > known;) {
      if (probe(value, wanted) == false)
        lowestFailure = value;
      int64_t depth = lowestFailure - value;
      value -= depth > lowestFailure / 3 ? (value / 8) + 1
               : isSampled               ? ((candidate - value) / 12) + 1
                                         : 1;
    }
    if (lowestFailure > candidate)
      return candidate;
    int64_t best = lowestFailure - 1 - (isSampled ? candidate - lowestFailure : 0);
    neighbours.allowAnalyses(LongestGap);
    for (int64_t value = best; value > std::max(known, best - LongestGap); --value)
      if (probe(value, wanted) == true)
        return value;
    return known;
  }

  /// Empty unless the model refuses all that lies above `value`, the last boundary.
  std::string refusalAbove(int64_t value) {
    neighbours.allowAnalyses(1);
    if (!isCutOff || value == 0 || value == SearchHorizon ||
        probe(value + 1, Verdict::Unlikely).has_value())
      return "";
    return neighbours.refusal;
  }

  int64_t expectedBytesAt(int64_t value) {
    int64_t bytes = 0;
    neighbours.allowAnalyses(1);
    neighbours.ask(symbol, value, [&](const Analysis &there, SizeContext::Valuation &valuation) {
      bytes = expectedBytes(there, valuation);
      return true;
    });
    return bytes;
  }

private:
  static constexpr int64_t SampleSize = 64;
  /// Each value of a compiled run is compiled anew.
  static constexpr int64_t CompiledSampleSize = 12;
  /// Between two values that a model takes.
  static constexpr int64_t LongestGap = 64;

  /// The best and the worst that a value's verdict can still be.
  using Range = std::pair<Verdict, Verdict>;

  std::optional<bool> probe(int64_t value, Verdict wanted) {
    if (auto known = verdicts.find(value); known != verdicts.end())
      if (auto [best, worst] = known->second; worst <= wanted || best > wanted)
        return worst <= wanted;
    return neighbours.ask(symbol, value, [&](const Analysis &there, SizeContext::Valuation &at) {
      Range range = verdicts.contains(value) ? verdicts[value] : Range(Verdict::Fits, Verdict::No);
      // Its analysis is slow and will not be kept, so it answers for all three verdicts.
      if (isCompiled)
        range.first = range.second = outlookOf(there, at).verdict;
      else if (reaches(there, at, wanted))
        range.second = wanted;
      else
        range.first = static_cast<Verdict>(static_cast<int>(wanted) + 1);
      verdicts[value] = range;
      return range.second <= wanted;
    });
  }

  /// To the next value that the model takes; 0 if there is none, or that one fails.
  int64_t distanceToNext(int64_t from, Verdict wanted, int64_t limit) {
    isCutOff = false;
    for (int64_t distance = 1; distance <= std::min(LongestGap, limit - from); ++distance)
      if (std::optional<bool> holds = probe(from + distance, wanted))
        return *holds ? distance : 0;
    isCutOff = true;
    return 0;
  }

  Neighbours neighbours;
  size_t symbol;
  int64_t present;
  bool isCompiled;
  std::map<int64_t, Range> verdicts;
  int64_t mostProbes = 0;
  /// The last boundary had no value that the model takes near above it.
  bool isCutOff = false;
};

} // namespace

Solution solve(const Program &program, const Analysis &analysis, StringRef unknown) {
  if (!analysis.deployment)
    return solve(program, analysis, *analysis.sizes.findSymbol(unknown));
  std::vector<DialAnswer> answers = solveDials(program, analysis, unknown);
  return answers.empty() ? Solution{.symbol = unknown.str(), .hasEffect = false}
                         : answers.front().solution();
}

Solution solve(const Program &program, const Analysis &analysis, size_t symbol) {
  if (analysis.deployment)
    return solve(program, analysis, analysis.sizes.symbols()[symbol].name);
  Search search(program, analysis, symbol);
  Solution solution{analysis.sizes.symbols()[symbol].name};
  solution.impossibleAbove = search.boundary(Verdict::Unlikely, 0, SearchHorizon);
  solution.modelLimit = search.refusalAbove(solution.impossibleAbove);
  if (solution.impossibleAbove == SearchHorizon) {
    solution.hasEffect = false;
    solution.impossibleAbove = symbol == 0 ? 1 : analysis.sizes.symbols()[symbol].size.value();
  }
  solution.safe = search.unbroken(Verdict::Fits, 0, solution.impossibleAbove);
  solution.expected = search.unbroken(Verdict::Likely, solution.safe, solution.impossibleAbove);
  if (solution.best() > 0)
    solution.expectedBytes = search.expectedBytesAt(solution.best());
  const Settings &settings = analysis.settings;
  int64_t room =
      settings.contextLength - (settings.mode == Mode::Generate ? settings.newTokens : 0);
  if (solution.symbol == LengthDim && room > 0)
    solution.longestUseful = room;
  return solution;
}

} // namespace willfit
