// The value of `engine`: which serving engine runs, and the options that it was given.
#pragma once

#include "Support/Source.h"

#include <variant>

namespace willfit {

struct EngineOption {
  using Value = std::variant<bool, int64_t, double, std::string, std::vector<std::string>>;

  /// The engine's long option, in snake case.
  std::string name;
  Value value;
  SourceRange range = {};
};

/// Each reader gives nothing for an option that was not given, and fails if its value is bad.
struct EngineSettings {
  /// As the call is written: `VLLM`.
  StringRef name;
  /// As it could be written.
  std::string text;
  SourceRange range = {};
  std::vector<EngineOption> options = {};

  const EngineOption *find(StringRef option) const;
  bool has(StringRef option) const { return find(option) != nullptr; }
  std::optional<bool> flag(StringRef option) const;
  std::optional<int64_t> integer(StringRef option, int64_t least, int64_t most) const;
  std::optional<double> real(StringRef option, double least, double most) const;
  std::optional<StringRef> string(StringRef option) const;
  /// The index of its value among `words`.
  std::optional<size_t> choice(StringRef option, ArrayRef<StringRef> words) const;
  /// A list's items as text; a single value stands for a list of it.
  std::vector<std::string> strings(StringRef option) const;
  [[noreturn]] void reject(StringRef option, StringRef wanted) const;

  /// These keep `text` true.
  void set(StringRef option, EngineOption::Value value, SourceRange where = {});
  void unset(StringRef option);
};

/// As the language writes it.
std::string literalOf(const EngineOption::Value &value);

} // namespace willfit
