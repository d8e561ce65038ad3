// `create_graph`: builds nodes for the operations that derivatives emit.
//
// The forward graph has variables to carry its history. A backward pass has only handles, so there
// the history hangs on the handle. Nodes save aliases without it, which keeps the graph acyclic.
#pragma once

#include "Autograd/Tape.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit::autograd {

/// The builder records for as long as this lives.
class Recording : public Recorder {
public:
  Recording(Builder &builder, Tape &tape)
      : builder(builder), tape(tape), installed(builder.recorder, this),
        enabled(builder.modes.gradEnabled, true) {}

private:
  void beforeKernel(Operation &operation, ArrayRef<Tensor> operands, DType result) override;
  void afterKernel(const Operation &operation, ArrayRef<Tensor> results) override;
  void save(bool isResult, size_t position, const Tensor &tensor);

  Builder &builder;
  Tape &tape;
  llvm::SaveAndRestore<Recorder *> installed;
  llvm::SaveAndRestore<bool> enabled;
  /// That of the kernel which is being emitted.
  std::shared_ptr<Node> node;
};

/// An alias of the tensor that has this history, and no other.
Tensor withHistory(const Tensor &tensor, Edge history);
Edge historyOf(const Tensor &tensor);

} // namespace willfit::autograd
