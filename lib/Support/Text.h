// Small pieces of wording and text measurement.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

size_t countCharacters(StringRef utf8);
/// The number of terminal cells that the text takes.
size_t displayWidth(StringRef utf8);
/// Replaces bytes that are not UTF-8, as in a file's name or a value that was cut short.
std::string validUtf8(StringRef bytes);
/// Replaces control characters, so that text from a file cannot steer a terminal.
std::string printable(StringRef utf8);
/// A string literal. Control characters are replaced, so it can go in a comment too.
std::string stringLiteral(StringRef text);

/// "1 axis", "2 axes". The plural defaults to adding an s.
std::string counted(int64_t count, StringRef singular, StringRef plural = "");
/// "`a`, `b` or `c`".
std::string alternatives(ArrayRef<StringRef> words, StringRef conjunction = "or");

template <typename Range, typename Describe>
std::string joinMapped(const Range &items, Describe describe, StringRef separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto &item : items) {
    if (!std::exchange(first, false))
      text += separator;
    text += describe(item);
  }
  return text;
}

/// Finds the candidate that a misspelt word most likely meant.
class SpellingCorrector {
public:
  explicit SpellingCorrector(StringRef written) : written(written.lower()) {}
  void consider(StringRef candidate);
  /// Empty if nothing is close.
  const std::string &best() const { return closest; }

private:
  std::string written;
  std::string closest;
  size_t closestDistance = SIZE_MAX;
};

} // namespace willfit
