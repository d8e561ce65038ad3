// A quick run of shape propagation, whose only use is its tree of layers and weights.
//
// `quantize` is planned from that tree and applied in a second run. A large model is a few kinds of
// block many times over, so here a block that is like an earlier one, and gets like inputs, is not
// run: it gives what that one gave, and is later filled in as a copy of it. That can be wrong, as
// for a block that changes a list that it was given. So `outline` checks the tree against the real
// run's, and no figure ever comes from a survey.
#pragma once

#include "Ops/Core/Instance.h"

#include <llvm/ADT/MapVector.h>

namespace willfit {

class Survey {
public:
  /// The output of a model's call, from `runBody` or from an earlier call.
  Object call(Instance &layer, const Arguments &inputs, function_ref<Object()> runBody);
  /// After the run, gives the blocks that were passed over their layers and weights.
  void fillIn(Module &module) const;

private:
  struct Precedent {
    const Instance *layer;
    std::vector<Object> inputs;
    Object output;
  };

  llvm::DenseMap<const Function *, std::vector<Precedent>> precedents;
  /// Each block that was passed over, and the one that it is like.
  llvm::MapVector<const Instance *, const Instance *> copies;
};

/// A hash of all that a plan of quantization reads from a module, in any order.
size_t outline(const Module &module);

} // namespace willfit
