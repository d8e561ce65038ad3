// Matrix products. `matmul` folds or broadcasts as PyTorch does, since either can copy an operand.
#include "Ops/Operators.h"

namespace willfit {

using namespace ops;
using namespace saves;

namespace {

bool isColumnMajor(const TensorType &type) {
  return type.rank() == 2 && type.strides[0] == 1 && type.strides[1] == type.shape[0];
}

/// The gradients of the factors `first` and `first + 1`. That of a transposed matrix is computed
/// transposed, which lets a weight's gradient be kept without a copy.
void productGradient(Backward &b, size_t first, size_t which) {
  if (!b.needs(first + which))
    return;
  auto times = b.grad().rank() == 2 ? mm : bmm;
  const Tensor &other = b.input(first + 1 - which);
  const Tensor &grad = b.grad();
  if (isColumnMajor(b.inputType(first + which)))
    b.set(first + which,
          transpose(which == 0 ? times(other, transpose(grad)) : times(transpose(grad), other)));
  else
    b.set(first + which,
          which == 0 ? times(grad, transpose(other)) : times(transpose(other), grad));
}

constexpr Derivative MatrixProduct{factors(0, 1), [](Backward &b) {
                                     productGradient(b, 0, 1);
                                     productGradient(b, 0, 0);
                                   }};

constexpr Derivative AddedMatrixProduct{factors(1, 2), [](Backward &b) {
                                          productGradient(b, 1, 0);
                                          productGradient(b, 1, 1);
                                          if (b.needs(0))
                                            b.set(0, b.grad());
                                        }};

void vectorProductGradients(Backward &b) {
  bool isMatrix = b.inputType().rank() == 2;
  if (b.needs(0))
    b.set(0, (isMatrix ? unsqueeze(b.grad(), 1) : b.grad()) * b.input(1));
  if (b.needs(1))
    b.set(1, isMatrix ? matmul(transpose(b.input(0)), b.grad()) : b.grad() * b.input(0));
}

constexpr Derivative VectorProduct{factors(0, 1), vectorProductGradients};

/// Each element of the result is a sum along the first factor's last axis.
template <size_t Factor> int64_t productCost(const OperationTypes &types) {
  return saturatedProduct(types.result(), types.operand(Factor).back());
}

constexpr OpInfo plainProduct(StringRef name) {
  return {name, OpClass::Product, &MatrixProduct, 0, Cast::Lower, productCost<0>};
}
constexpr OpInfo addedProduct(StringRef name) {
  return {name,        OpClass::Product, &AddedMatrixProduct, trait::AddsFirst,
          Cast::Lower, productCost<1>};
}
constexpr OpInfo Dot{"dot", OpClass::Reduction, &VectorProduct,
                     0,     Cast::WidestOnCuda, productCost<0>};
constexpr OpInfo MatrixVector{"mv", OpClass::Reduction, &VectorProduct,
                              0,    Cast::LowerOnCuda,  productCost<0>};

Tensor multiply(const OpInfo &op, Tensor bias, Tensor a, Tensor b, int rank) {
  AutocastScope cast(op.cast,
                     bias ? SmallVector<Tensor *>{&bias, &a, &b} : SmallVector<Tensor *>{&a, &b},
                     AutocastScope::OfKernel);
  StringRef name = op.name;
  std::string what = fmt::format("`{}`", name);
  requireRank(a, rank, rank, what);
  requireRank(b, rank, rank, what);
  requireSameDType(a, b, name);
  requireSameSize(a, -1, b, -2, name);
  Shape shape{a.size(-2), b.size(-1)};
  if (rank == 3)
    shape.insert(shape.begin(), requireSameSize(a, 0, b, 0, name));
  if (bias) {
    requireSameDType(a, bias, name);
    requireBroadcastsTo(bias, shape, "the added tensor");
  }
  Kernel kernel = bias ? Kernel(op, {bias, a, b}) : Kernel(op, {a, b});
  // Either factor may be a conjugate, as one is in a backward pass, which the kernel copies.
  if (isComplex(a.dtype()))
    kernel.scratch(std::max(a.type().bytes(), b.type().bytes()));
  return kernel.calls(a.kernels().productLibrary(bias && rank == 2)).make({a.dtype(), shape});
}

Tensor timesVector(const OpInfo &op, const Tensor &a, const Tensor &vector, int rank) {
  StringRef name = op.name;
  requireRank(a, rank, rank, fmt::format("`{}`", name));
  requireRank(vector, 1, 1, fmt::format("`{}`", name));
  requireSameDType(a, vector, name);
  requireSameSize(a, -1, vector, 0, name);
  return Kernel(op, {a, vector})
      .calls(a.kernels().productLibrary(false))
      .make({a.dtype(), ArrayRef(a.shape()).drop_back()});
}

/// Whether a stack of matrices times one matrix or vector is done as a single product.
bool shouldFold(const Tensor &a, const Tensor &b) {
  const Tensor &smaller = a.rank() >= b.rank() ? b : a;
  if (smaller.rank() > 2)
    return false;
  // Folding spares the backward pass an expanded gradient, even at the price of a copy.
  if (smaller.requiresGrad())
    return true;
  if (a.rank() == 2)
    return false;
  TensorType larger = a.rank() >= b.rank() ? a.type() : b.type();
  if (a.rank() < b.rank()) {
    std::swap(larger.shape.end()[-1], larger.shape.end()[-2]);
    std::swap(larger.strides.end()[-1], larger.strides.end()[-2]);
  }
  for (int axis = 0; axis + 2 < larger.rank(); ++axis)
    if (larger.strides[axis] != larger.strides[axis + 1] * larger.shape[axis + 1])
      return false;
  return true;
}

Tensor foldedProduct(const Tensor &a, const Tensor &b) {
  bool isSwapped = b.rank() > a.rank();
  Tensor stacked = isSwapped ? transpose(b) : a;
  Tensor single = !isSwapped ? b : a.rank() == 2 ? transpose(a) : a;
  Shape shape(ArrayRef(stacked.shape()).drop_back());
  Tensor folded = reshape(stacked, {product(shape), stacked.size(-1)});
  if (single.rank() == 1)
    return unsafeView(timesVector(MatrixVector, folded, single, 2), shape);
  shape.push_back(single.size(1));
  Tensor result = unsafeView(mm(folded, single), shape);
  return isSwapped ? contiguous(transpose(result)) : result;
}

ArrayRef<Size> batchAxes(const Tensor &tensor) {
  return ArrayRef(tensor.shape()).drop_back(std::min(tensor.rank(), 2));
}

Tensor batchedProduct(const Tensor &a, const Tensor &b) {
  Shape shape = broadcastShapes(a.builder(), batchAxes(a), batchAxes(b));
  if (a.rank() == 3 && b.rank() == 3 && a.size(0) != b.size(0)) {
    if (a.size(0) == 1 && a.requiresGrad())
      return matmul(squeeze(a, 0), b);
    if (b.size(0) == 1 && b.requiresGrad())
      return matmul(a, squeeze(b, 0));
  }
  auto stacked = [&](const Tensor &side, Size rows, Size columns) {
    Shape expanded = shape;
    llvm::append_range(expanded, ArrayRef(side.shape()).drop_front(batchAxes(side).size()));
    return reshape(expand(side, expanded), {product(shape), rows, columns});
  };
  Tensor left = stacked(a, a.rank() > 1 ? a.size(-2) : 1, a.size(-1));
  Tensor right = stacked(b, a.size(-1), b.rank() > 1 ? b.size(-1) : 1);
  if (a.rank() > 1)
    shape.push_back(a.size(-2));
  if (b.rank() > 1)
    shape.push_back(b.size(-1));
  return unsafeView(bmm(left, right), shape);
}

/// A matrix among the operands is cut into groups at the offsets; a stack has its own.
Tensor groupedProduct(const Tensor &a, const Tensor &b, const Tensor &offsets);

constexpr Derivative GroupedProduct{
    factors(0, 1) | input(2), [](Backward &b) {
      Tensor offsets = b.hasInput(2) ? b.input(2) : Tensor();
      for (int which : {1, 0}) {
        if (!b.needs(which))
          continue;
        const Tensor other = transpose(b.input(1 - which));
        const Tensor &left = which == 0 ? b.grad() : other;
        const Tensor &right = which == 0 ? other : b.grad();
        const TensorType &type = b.inputType(which);
        bool isTransposed =
            type.strides.end()[-2] == 1 && type.strides.back() == type.shape.end()[-2];
        b.set(which, isTransposed
                         ? transpose(groupedProduct(transpose(right), transpose(left), offsets))
                         : groupedProduct(left, right, offsets));
      }
    }};

/// Groups that are cut from a matrix share its work between them.
int64_t groupedCost(const OperationTypes &types) {
  SmallVector<int64_t> result = types.result();
  return saturatedProduct(ArrayRef(result).take_back(types.has(2) ? 2 : 3),
                          types.operand(0).back());
}

Tensor groupedProduct(const Tensor &a, const Tensor &b, const Tensor &offsets) {
  constexpr StringRef Name = "grouped_mm";
  for (const Tensor &side : {a, b}) {
    requireRank(side, 2, 3, "`grouped_mm`");
    requireDType(side, {DType::F32, DType::BF16, DType::F16}, "an operand of `grouped_mm`");
  }
  requireSameDType(a, b, Name);
  requireSameSize(a, -1, b, -2, Name);
  bool areStacks = a.rank() == 3 && b.rank() == 3;
  if (areStacks == static_cast<bool>(offsets))
    fail(Diag::InvalidArgument, "`grouped_mm` takes `offs` if, and only if, an operand has rank 2");
  if (offsets) {
    requireRank(offsets, 1, 1, "`offs`");
    requireDType(offsets, {DType::I32}, "`offs`");
  }
  Size groups = (offsets ? offsets : a).size(0);
  for (const Tensor &side : {a, b})
    if (side.rank() == 3)
      requireSameSize(side, 0, offsets ? offsets : a, 0, Name);
  Shape shape{a.size(-2), b.size(-1)};

  if (a.rank() == b.rank())
    shape.insert(shape.begin(), groups);
  return Kernel({Name, OpClass::Product, &GroupedProduct, 0, Cast::None, groupedCost},
                {a, b, offsets})
      .calls(a.kernels().productLibrary(false))
      .make({a.dtype(), shape});
}

} // namespace

namespace ops {

Tensor mm(Tensor a, Tensor b) {
  return multiply(plainProduct("mm"), {}, std::move(a), std::move(b), 2);
}

Tensor bmm(Tensor a, Tensor b) {
  return multiply(plainProduct("bmm"), {}, std::move(a), std::move(b), 3);
}

Tensor dot(const Tensor &a, const Tensor &b) { return timesVector(Dot, a, b, 1); }

Tensor addProduct(Tensor bias, Tensor a, Tensor b) {
  int rank = a.rank() == 3 ? 3 : 2;
  return multiply(addedProduct(rank == 3 ? "baddbmm" : "addmm"), std::move(bias), std::move(a),
                  std::move(b), rank);
}

Tensor matmul(Tensor a, Tensor b) {
  requireRank(a, 1, INT_MAX, "`matmul`");
  requireRank(b, 1, INT_MAX, "`matmul`");
  requireSameSize(a, -1, b, b.rank() == 1 ? 0 : -2, "matmul");

  AutocastScope cast(Cast::Lower, {&a, &b});
  requireSameDType(a, b, "matmul");
  if (a.rank() > 2 || b.rank() > 2)
    return shouldFold(a, b) ? foldedProduct(a, b) : batchedProduct(a, b);
  if (b.rank() == 1)
    return a.rank() == 1 ? dot(a, b) : timesVector(MatrixVector, a, b, 2);
  return a.rank() == 1 ? unsafeView(mm(unsqueeze(a, 0), b), b.size(1)) : mm(a, b);
}

} // namespace ops

void registerProducts(Registry &registry) {
  registry.describe("Products",
                    "Both operands must have one dtype. `matmul`, which `@` calls, copies an "
                    "operand whose strides do not let it be read as a stack of matrices.");
  registry.function(TensorOp, "matmul(input, other)",
                    [](Arguments &a) -> Object { return matmul(a.input(), a.tensor("other")); });
  registry.function(TensorOp, "mm(input, mat2)",
                    [](Arguments &a) -> Object { return mm(a.input(), a.tensor("mat2")); });
  registry.function(TensorOp, "bmm(input, mat2)",
                    [](Arguments &a) -> Object { return bmm(a.input(), a.tensor("mat2")); });
  registry
      .function(TensorOp, "mv(input, vec)",
                [](Arguments &a) -> Object {
                  return timesVector(MatrixVector, a.input(), a.tensor("vec"), 2);
                })
      .cast = MatrixVector.cast;
  registry
      .function(TensorOp, "dot(input, tensor)",
                [](Arguments &a) -> Object { return dot(a.input(), a.tensor("tensor")); })
      .cast = Dot.cast;
  auto added = [](Arguments &a) -> Object {
    const Tensor &first = a.tensor(a.signature->parameters[1].name);
    requireRank(first, a.variant, a.variant, fmt::format("`{}`", a.signature->name));
    return addProduct(a.input(), first, a.tensor(a.signature->parameters[2].name));
  };
  registry.function(TensorOp, "addmm(input, mat1, mat2, *, beta=1, alpha=1)", added, 2);
  registry.function(TensorOp, "baddbmm(input, batch1, batch2, *, beta=1, alpha=1)", added, 3);
  registry.function(TensorOp, "outer(input, vec2)", [](Arguments &a) -> Object {
    requireRank(a.input(), 1, 1, "`outer`");
    requireRank(a.tensor("vec2"), 1, 1, "`outer`");
    return unsqueeze(a.input(), 1) * a.tensor("vec2");
  });

  registry.describe("Products",
                    "A product for each group, as mixtures of experts use. Autocast leaves it "
                    "alone, and its memory does not depend on the sizes of the groups.");
  registry.function(Functional, "grouped_mm(mat_a, mat_b, *, offs=None)",
                    [](Arguments &a) -> Object {
                      return groupedProduct(a.input(), a.tensor("mat_b"), a.optionalTensor("offs"));
                    });
}

} // namespace willfit
