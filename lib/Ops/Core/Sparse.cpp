#include "Ops/Core/Sparse.h"

#include "Ops/Operators.h"

namespace willfit::sparse {

Tensor of(const Tensor &rows, const Tensor &indices) {
  Tensor gradient = Kernel({"sparse", OpClass::View}, rows).alias(rows.type());
  gradient->indices = indices;
  return gradient;
}

static Tensor makeFrom(StringRef name, ArrayRef<Tensor> operands, Size count) {
  const Tensor &like = operands.front();
  SmallVector<Tensor, 3> parts =
      Kernel({name}, operands)
          .makeAll({{DType::I64, count}, {like.dtype(), {count, like.size(1)}}});
  parts[1]->indices = parts[0];
  return parts[1];
}

Tensor make(StringRef name, const Tensor &like, Size count) {
  return makeFrom(name, {like, like->indices}, count);
}

Tensor clone(const Tensor &gradient) { return make("clone", gradient, gradient.size(0)); }

Tensor add(const Tensor &a, const Tensor &b) {
  if (is(a) && is(b))
    return makeFrom("add", {a, b, a->indices, b->indices}, a.size(0) + b.size(0));
  return Kernel({"add"}, {a, b}).make((is(a) ? b : a).type().like());
}

bool occursIn(const Module &module) {
  return llvm::any_of(module.forward.operations, [](const Operation &operation) {
    return operation.isTracked && operation.info.has(trait::HasSparseGradient);
  });
}

} // namespace willfit::sparse
