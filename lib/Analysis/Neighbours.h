// A scenario at other values of its batch and dims. An analysis is reused wherever its guards hold.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit {

class Neighbours {
public:
  /// At most `analysesLeft` values that no analysis so far covers are analysed anew.
  Neighbours(const Program &program, const Analysis &analysis, size_t analysesLeft)
      : program(program), original(analysis), analysesLeft(analysesLeft) {}

  using Question = function_ref<bool(const Analysis &, SizeContext::Valuation &)>;
  /// Nothing if the model does not work with `symbol` at `value`, or no analyses are left.
  std::optional<bool> ask(size_t symbol, int64_t value, Question question);
  bool holdsAt(size_t symbol, int64_t value, Question question) {
    return ask(symbol, value, question).value_or(false);
  }
  void allowAnalyses(size_t count) { analysesLeft = count; }

  /// The model's first error, if that is why the last question had no answer.
  std::string refusal;

private:
  const Program &program;
  const Analysis &original;
  size_t analysesLeft;
  std::deque<std::unique_ptr<Analysis>> others;
};

/// The settings, with a value for the batch or a dim.
Settings withValue(Settings settings, StringRef symbol, int64_t value);

/// The furthest distance, up to `limit`, at which `holds` is still true, if it fails only beyond.
int64_t furthest(int64_t limit, function_ref<bool(int64_t)> holds);

} // namespace willfit
