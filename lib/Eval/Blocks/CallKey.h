// All that a block's call can depend on, as a list of numbers. Calls with equal keys do the same.
#pragma once

#include "Ops/Core/Instance.h"

namespace willfit {

class CallKey {
public:
  SmallVector<uint64_t, 128> words;
  /// False if the call reaches something that no key describes, such as another's layer.
  bool isWhole = true;

  // What was met, in an order that equal keys share. These hold no reference.
  SmallVector<TensorState *, 8> tensors;
  /// The block, and the layers that were made to be its arguments.
  SmallVector<Instance *, 8> layers;
  /// The lists and dicts among the hyperparameters of those.
  SmallVector<const Object *, 4> collections;

  template <typename... Numbers> void add(Numbers... numbers) {
    (words.push_back(static_cast<uint64_t>(numbers)), ...);
  }
  template <typename T> void addOptional(const std::optional<T> &value) {
    add(value.has_value(), value.value_or(T()));
  }
  void addSize(Size size) { add(std::bit_cast<uintptr_t>(size.identity()), size.value()); }
  void addText(StringRef text) { add(llvm::hash_value(text)); }
  void addTensor(const Tensor &tensor);
  void addInput(const Object &value) { addObject(value, nullptr, 0); }
  /// It must not have run yet.
  void addLayer(Instance &layer, size_t depth = 0);

private:
  /// `owner` is the layer that the value is a hyperparameter of, or null for an input.
  void addObject(const Object &value, const Instance *owner, size_t depth);
};

} // namespace willfit
