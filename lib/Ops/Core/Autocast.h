// Automatic mixed precision: the casts that PyTorch's dispatcher puts before an operator.
#pragma once

#include "IR/Builder.h"

namespace willfit {

/// While it lives, the operands are replaced by their casts and autocast is off, so that what an
/// operator is composed of is not cast again.
class AutocastScope {
public:
  /// PyTorch casts inside the operator, so a kernel's casts are its scratch unless they are kept.
  enum Extent : uint8_t { OfComposite, OfKernel };

  /// The first operand must be defined.
  AutocastScope(Cast cast, ArrayRef<Tensor *> operands, Extent extent = OfComposite);
  AutocastScope(const AutocastScope &) = delete;
  AutocastScope &operator=(const AutocastScope &) = delete;
  ~AutocastScope();

private:
  Builder &builder;
  std::optional<DType> outer;
  uint32_t outerKernel;
  SmallVector<std::pair<Tensor *, Tensor>, 3> originals;
};

} // namespace willfit
