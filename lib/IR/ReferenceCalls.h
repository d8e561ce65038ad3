// An objective's reference model is run on the trained model's layers, but a layout shards it
// apart.
#pragma once

#include "IR/Module.h"

namespace willfit {

/// The name of an empty operation that comes just before each call of the reference.
constexpr StringRef ReferenceMark = "reference_call";

/// The call of the reference that each operation of the forward graph is in, if it is in one.
inline std::vector<CallId> findReferenceCalls(const Module &module) {
  ArrayRef operations(module.forward.operations);
  std::vector<CallId> found(operations.size());
  for (auto [index, call] : llvm::enumerate(module.calls))
    if (call.layer == RootLayer && call.begin > 0 &&
        operations[call.begin - 1].info.name == ReferenceMark)
      llvm::fill(llvm::MutableArrayRef(found).slice(call.begin, call.end - call.begin),
                 CallId(index));
  return found;
}

} // namespace willfit
