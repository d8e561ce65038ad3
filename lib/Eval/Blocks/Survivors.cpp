#include "Eval/Blocks/Survivors.h"

namespace willfit {

Survivors::Place Survivors::add(const Tensor &tensor) {
  if (!tensor)
    return Undefined;
  TensorState *state = tensor.operator->();
  size_t place = llvm::find(met, state) - met.begin();
  if (place == met.size()) {
    // A copy's weights have no handles.
    areOrdinary &= !state->isLeaf && !state->indices && !state->history;
    Place base = add(state->base);
    place = met.size();
    met.push_back(state);
    uses.push_back(0);
    TensorState &kept = states.emplace_back(*state, base).first;
    kept.base = kept.indices = {};
  }
  ++uses[place];
  return static_cast<Place>(place);
}

bool Survivors::areAllCounted(ArrayRef<uint32_t> referencesBefore) const {
  for (auto [place, state] : llvm::enumerate(met))
    if (state->references != uses[place] + (place < inputCount ? referencesBefore[place] : 0))
      return false;
  return areOrdinary;
}

SmallVector<Tensor, 16> Survivors::remake(Repeater &repeater, ArrayRef<TensorState *> inputs,
                                          const Renumbering<ValueId> &values) const {
  SmallVector<Tensor, 16> handles;
  for (TensorState *input : inputs)
    handles.push_back(Repeater::share(*input));
  for (auto [state, base] : states) {
    state.value = values(state.value);
    if (base != Undefined)
      state.base = handles[base];
    handles.push_back(repeater.makeHandle(std::move(state)));
  }
  return handles;
}

} // namespace willfit
