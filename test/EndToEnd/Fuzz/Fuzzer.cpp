// libFuzzer's entry points: willfit-fuzz --target=NAME [libFuzzer's flags] CORPUS...
#include "Targets.h"

#include <llvm/ADT/StringExtras.h>

#include <random>

using namespace willfit;

static const test::FuzzTarget *target;

namespace {

/// Changing bytes at random mostly gives syntax errors. This changes whole words, numbers and
/// lines, which reaches the passes behind the parser.
class TokenMutator {
public:
  TokenMutator(StringRef text, unsigned seed) : text(text), random(seed) {
    auto isWordPart = [](char c) { return llvm::isAlnum(c) || c == '_'; };
    for (StringRef rest = text.drop_until(isWordPart); !rest.empty();) {
      StringRef word = rest.take_while(isWordPart);
      (llvm::isDigit(word.front()) ? numbers : words).push_back(word);
      rest = rest.drop_front(word.size()).drop_until(isWordPart);
    }
    llvm::append_range(lines, llvm::split(text, '\n'));
  }

  /// Nothing if it is libFuzzer's turn.
  std::optional<std::string> mutate() {
    static constexpr auto Numbers = std::to_array<StringRef>({"0",
                                                              "0",
                                                              "1",
                                                              "1",
                                                              "2",
                                                              "3",
                                                              "-1",
                                                              "-2",
                                                              "7",
                                                              "65",
                                                              "0.5",
                                                              "0.0",
                                                              "-0.5",
                                                              "1e30",
                                                              "1e999",
                                                              "2147483647",
                                                              "4294967296",
                                                              "4611686018427387904",
                                                              "9223372036854775807",
                                                              "-9223372036854775807"});
    static constexpr auto Values = std::to_array<StringRef>(
        {"[]",       "{}",    "[0]",     "[[1]]",    "[-1, 2]", "[1, 1, 1]", "\"\"",
         "\"same\"", "null",  "true",    "None",     "True",    "()",        "_",
         "x",        "x[:0]", "x.sum()", "x.long()", "x[None]", "batch"});
    if (numbers.empty() || words.empty())
      return std::nullopt;
    switch (random() % 10) {
    case 0:
    case 1:
    case 2:
      return replace(pick(numbers), pick(Numbers));
    case 3:
      return replace(pick(numbers), pick(Values));
    case 4:
      return replace(pick(words), pick(Values));
    case 5:
      return replace(pick(words), pick(words));
    case 6:
      return replace(pick(lines), "");
    case 7:
      return replace(pick(lines).take_front(0), pick(lines).str() + "\n");
    default:
      return std::nullopt;
    }
  }

private:
  StringRef pick(ArrayRef<StringRef> choices) { return choices[random() % choices.size()]; }
  std::string replace(StringRef part, StringRef with) const {
    return std::string(text.begin(), part.begin()) + with.str() +
           std::string(part.end(), text.end());
  }

  StringRef text;
  std::mt19937 random;
  std::vector<StringRef> words, numbers, lines;
};

} // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses these names.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(int *argc, char ***argv) {
  StringRef name;
  for (StringRef argument : ArrayRef(*argv, *argc))
    if (argument.consume_front("--target="))
      name = argument;
  target = &test::findTarget(name);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  target->run(llvm::toStringRef(ArrayRef(data, size)));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  if (target->isText) {
    std::optional<std::string> text =
        TokenMutator(llvm::toStringRef(ArrayRef(data, size)), seed).mutate();
    if (text && text->size() <= most)
      return llvm::copy(*text, data) - data;
  } else if (std::mt19937 random(seed); size > 0 && random() % 2 == 0) {
    // Binary formats hold lengths, which a change in place keeps true. Small bytes are mostly
    // sizes, axes and types.
    size_t at = random() % size;
    for (int tries = 0; tries < 16 && data[at] >= 8; ++tries)
      at = random() % size;
    data[at] = std::array<uint8_t, 8>{0, 1, 2, 3, 5, 7, 64, 127}[random() % 8];
    return size;
  }
  return LLVMFuzzerMutate(data, size, most);
}
// NOLINTEND(readability-identifier-naming)
