// Between complex tensors and real ones.
#pragma once

#include "IR/Builder.h"

namespace willfit::ops {

inline DType complexType(DType real) { return promote(real, DType::C64); }
/// A view with a last axis of 2.
Tensor asReal(const Tensor &input);
/// A view of a complex tensor, and any other tensor itself. The imaginary part is laid out alike.
Tensor realPart(const Tensor &input);

} // namespace willfit::ops
