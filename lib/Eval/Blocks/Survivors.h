// The handles that outlive a block's call, in a form that holds none of them.
#pragma once

#include "IR/Repeater.h"

namespace willfit {

class Survivors {
public:
  /// A tensor's place among the inputs and then the survivors.
  using Place = uint32_t;
  static constexpr Place Undefined = UINT32_MAX;

  explicit Survivors(ArrayRef<TensorState *> inputs = {})
      : met(inputs), uses(inputs.size()), inputCount(inputs.size()) {}

  /// Counts one more reference to the tensor.
  Place add(const Tensor &tensor);
  size_t size() const { return states.size(); }
  /// Whether all references have been counted, but for those that each input had before the call.
  bool areAllCounted(ArrayRef<uint32_t> referencesBefore = {}) const;
  /// The handles for a repetition of the call, by their places.
  SmallVector<Tensor, 16> remake(Repeater &repeater, ArrayRef<TensorState *> inputs,
                                 const Renumbering<ValueId> &values) const;

private:
  /// Valid only until the call's caller goes on.
  SmallVector<TensorState *, 16> met;
  SmallVector<uint32_t, 16> uses;
  size_t inputCount;
  /// Each follows its base.
  std::vector<std::pair<TensorState, Place>> states;
  bool areOrdinary = true;
};

} // namespace willfit
