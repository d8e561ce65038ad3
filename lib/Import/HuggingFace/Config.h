// The keys of a config, each checked as it is read.
#pragma once

#include "Import/Import.h"

#include <llvm/Support/JSON.h>

namespace willfit::huggingface {

constexpr int64_t LargestSize = INT32_MAX;

/// An absent key has the `fallback`, which is the default of transformers' class. A value of the
/// wrong kind is refused.
class Config {
public:
  explicit Config(const llvm::json::Object &keys, std::string prefix = "")
      : keys(&keys), prefix(std::move(prefix)) {}

  /// The key must be there.
  const llvm::json::Value &operator[](StringRef key) const { return *keys->get(key); }
  /// The key as messages name it.
  std::string pathTo(StringRef key) const { return prefix + key.str(); }
  /// Whether it is there, and not null.
  bool has(StringRef key) const;
  bool isNull(StringRef key) const { return keys->get(key) && !has(key); }
  /// The second name, which transformers also accepts, if the config uses it.
  StringRef either(StringRef key, StringRef alias) const { return has(alias) ? alias : key; }
  /// Empty if it is absent.
  Config section(StringRef key) const;
  /// In alphabetical order.
  std::vector<StringRef> keyNames() const;

  int64_t size(StringRef key, int64_t fallback, int64_t least = 1,
               int64_t most = LargestSize) const;
  /// Nothing for null.
  std::optional<int64_t> optionalSize(StringRef key, std::optional<int64_t> fallback = {}) const;
  /// One size, or a height and a width.
  std::array<int64_t, 2> extent(StringRef key, int64_t fallback) const;
  /// These two are for a key that is there.
  double number(StringRef key) const;
  double fraction(StringRef key) const;

  // For these, null is as good as absent.
  StringRef word(StringRef key, StringRef fallback) const;
  std::vector<StringRef> words(StringRef key) const;
  /// Null is false, as it is to Python.
  bool flag(StringRef key, bool fallback) const;

  [[noreturn]] void reject(StringRef key, StringRef expected) const;

private:
  const llvm::json::Object *keys;
  /// The path to these keys, for messages.
  std::string prefix;
};

} // namespace willfit::huggingface
