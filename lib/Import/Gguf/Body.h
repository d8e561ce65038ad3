// The text of one model, as it is written. A tensor is declared where the code first needs it, and
// so what is left over at the end is what the importer could not place.
#pragma once

#include "Import/Gguf/Header.h"

#include <map>

namespace willfit::gguf {

/// The code for a tensor, and the size of its last axis.
struct Flow {
  std::string code;
  int64_t width;
};

/// The tensors are not what the code that is being written needs.
struct Misfit {};

inline void fitIf(bool holds) {
  if (!holds)
    throw Misfit();
}

/// A layer is named as the file names it, less `.weight`.
class Body {
public:
  explicit Body(bool usesLayerNorm) : usesLayerNorm(usesLayerNorm) {}

  /// `name` is what follows the model's own prefix.
  void offer(StringRef name, const StoredTensor &tensor) { tensors[name.str()] = {&tensor}; }
  /// Whether there is such a layer or tensor.
  bool has(StringRef layer) const { return find(layer) != nullptr; }
  /// The first of them that there is; empty if there is none.
  StringRef firstOf(std::initializer_list<StringRef> layers) const;

  /// All from here to `assign` throw Misfit if the layer is absent or has another shape.
  ArrayRef<int64_t> shapeOf(StringRef layer) const;
  /// Declares a layer of `type` that has `weight`, and `bias` if the file has one of `biasShape`.
  /// Gives its name in the code.
  std::string declare(StringRef layer, StringRef type, StringRef arguments,
                      ArrayRef<int64_t> biasShape = {});
  /// A lone tensor, which must have this many elements unless that is 0. Gives its name.
  std::string parameter(StringRef name, int64_t elements = 0);
  Flow linear(StringRef layer, const Flow &input);
  Flow embedding(StringRef layer, StringRef indices);
  /// Gives `input` if there is no such layer.
  Flow norm(StringRef layer, const Flow &input);

  Flow assign(StringRef variable, const Flow &value);
  template <typename... Args> void line(fmt::format_string<Args...> format, Args &&...args) {
    statements += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }
  /// A layer without weights.
  void helper(StringRef name, StringRef constructor);
  /// Runs `write`. If that throws Misfit, undoes it and gives false.
  bool attempt(function_ref<void()> write);

  /// Declares the rest as they are. Gives those that may stand for work that the code lacks.
  std::vector<const StoredTensor *> declareRest();
  std::string text() const { return declarations + statements; }
  /// The path in this model of each weight.
  std::vector<std::pair<StringRef, const StoredTensor *>> paths() const;

  bool hasCache = false;

private:
  struct Slot {
    const StoredTensor *tensor;
    /// Empty until it is declared.
    std::string path = {};
  };

  const Slot *find(StringRef layer) const;
  Slot &need(StringRef layer);

  bool usesLayerNorm;
  std::map<std::string, Slot, std::less<>> tensors;
  std::string declarations;
  std::string statements;
};

} // namespace willfit::gguf
