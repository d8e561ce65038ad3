// Values of a Keras config, and their spelling in the language.
#pragma once

#include "Import/Import.h"

#include <llvm/Support/JSON.h>

namespace willfit::keras {

namespace json = llvm::json;

/// A layer, a model or an operation, as Keras serialises it.
struct Spec {
  /// Refuses a value that has no `class_name` or no `config`.
  explicit Spec(const json::Value &value);
  Spec(const json::Object &entry, StringRef className, const json::Object &config);

  const json::Object *entry;
  const json::Object *config;
  /// Without the package that it was registered in.
  StringRef className;
  StringRef name;

  /// Nothing if the key is absent or null.
  const json::Value *find(StringRef key) const;
  bool flag(StringRef key) const;
  bool isFrozen() const { return config->getBoolean("trainable") == false; }
  bool isModel() const;
  /// Whether the file says that its class is not Keras's own. Older files do not say.
  bool isForeign() const;
};

/// A dtype policy, in the language's names.
struct Policy {
  std::string compute = "f32";
  std::string weights = "f32";
  /// The layer's kernel or table is held in 8 bits, with a scale.
  bool isInt8 = false;
  /// Set for a policy that is not translated, such as another quantised one.
  std::string unknown;
};
Policy policyOf(const Spec &layer);

/// Empty for a dtype that the language lacks.
std::string dtypeName(StringRef kerasName);
bool isFloatName(StringRef dtype);

/// The items of a list or of a serialised tuple.
const json::Array *itemsOf(const json::Value *value);
/// Nothing for a value that is more than numbers, strings and lists.
std::optional<std::string> literal(const json::Value &value);
/// By key, which is the order in which Keras flattens a dict.
std::vector<std::pair<StringRef, const json::Value *>> sortedEntries(const json::Object &object);
/// Whether `word` is one of the `words`, which spaces separate.
bool isOneOf(StringRef word, StringRef words);
/// Foreign text in backticks, safe for a message or a comment.
std::string quoted(StringRef text);

/// One of `a, b=1, c=[1, 1]`.
struct Formal {
  StringRef name;
  StringRef fallback;
};
SmallVector<Formal> parseFormals(StringRef text);

} // namespace willfit::keras
