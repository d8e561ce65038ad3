// `scaled_dot_product_attention`: a fused kernel where PyTorch can use one, and otherwise the
// plain formula, whose scores are quadratic in the length.
#include "Ops/Networks/Attention.h"

namespace willfit {

using namespace ops;

OpInfo fusedAttentionInfo(StringRef name, const Derivative &derivative) {
  auto cost = [](const OperationTypes &types) {
    SmallVector<int64_t> query = types.operand(0);
    SmallVector<int64_t> value = types.operand(2);
    return saturatedProduct(ArrayRef(query).drop_back(), {value[2], query[3] + value[3]});
  };
  return {name, OpClass::Attention, &derivative, 0, Cast::Lower, cost};
}

TensorType headsInside(DType dtype, ArrayRef<Size> shape) {
  TensorType type(dtype, shape);
  std::swap(type.shape[1], type.shape[2]);
  type = {dtype, type.shape};
  std::swap(type.shape[1], type.shape[2]);
  std::swap(type.strides[1], type.strides[2]);
  return type;
}

void setAttentionGradients(Backward &b, Size scratch) {
  SmallVector<TensorType, 4> types;
  for (int index : {0, 1, 2})
    types.push_back(headsInside(b.inputType(index).dtype, b.inputType(index).shape));
  if (b.needs(3))
    types.push_back(b.gradientType(3));
  for (auto [index, gradient] : llvm::enumerate(b.kernel().scratch(scratch).makeAll(types)))
    b.set(index, gradient);
}

Shape checkAttentionShapes(const Tensor &query, const Tensor &key, const Tensor &value,
                           bool isGrouped) {
  constexpr StringRef Name = "scaled_dot_product_attention";
  requireFloating(query, Name);
  Shape shape;
  for (const Tensor *each : {&query, &key, &value}) {
    requireRank(*each, isGrouped ? 3 : 2, INT_MAX, "attention");
    requireSameDType(query, *each, Name);
    Shape batch(ArrayRef(each->shape()).drop_back(2));
    if (isGrouped) {
      if (batch.back() == 0 || query.size(-3) % batch.back() != 0)
        fail(Diag::NotDivisible, "the {} heads of {} do not divide the {} of the query {}",
             batch.back(), each->str(), query.size(-3), query.str());
      batch.back() = query.size(-3);
    }
    shape = broadcastShapes(query.builder(), shape, batch);
  }
  requireSameSize(query, -1, key, -1, Name);
  requireSameSize(key, -2, value, -2, Name);
  shape.append({query.size(-2), key.size(-2)});
  return shape;
}

namespace {

Kernels::FusedAttention chooseFused(ArrayRef<Tensor> inputs, const Tensor &mask,
                                    const AttentionOptions &options) {
  const Tensor &query = inputs.front();
  bool hasFusableShapes = llvm::all_of(inputs, [&](const Tensor &each) {
    return each.rank() == 4 && each.size(0) == query.size(0) &&
           (options.isGrouped || each.size(1) == query.size(1)) && each.size(2) != 0 &&
           each.type().strides[3] == 1;
  });
  return hasFusableShapes ? query.kernels().chooseAttention(inputs, mask, options) : nullptr;
}

Tensor additiveMask(const Tensor &mask, DType dtype) {
  if (!mask || mask.dtype() != DType::Bool)
    return mask;
  return whereElseConstant(mask, zeros(mask.builder(), dtype, {}));
}

/// Softmax that gives zeros for a row that is masked out entirely.
Tensor safeSoftmax(const Tensor &scores) {
  static constexpr Derivative Normalizing{saves::result(0), rules::contiguous, &second::Softmax};
  return Kernel({"softmax", OpClass::Normalization, &Normalizing}, scores)
      .attributes({true, scores.rank() - 1})
      .scratch(scores.numel())
      .make({scores.dtype(), scores.shape()});
}

Tensor unfusedAttention(const Tensor &query, const Tensor &key, const Tensor &value, Tensor mask,
                        const AttentionOptions &options) {
  Builder &builder = query.builder();
  DType dtype = mathType(query.dtype());
  std::array<Tensor, 3> upcast{to(query, dtype), to(key, dtype), to(value, dtype)};
  Tensor scaledQuery = upcast[0] * C;
  if (options.isCausal) {
    mask = triangle("tril", fresh(builder, "ones", {DType::Bool, {query.size(-2), key.size(-2)}}));
    mask = additiveMask(mask, dtype);
  }
  auto forEveryHead = [&](const Tensor &shared) {
    bool isShared =
        options.isGrouped && (key.size(-3) != query.size(-3) || value.size(-3) != query.size(-3));
    return isShared ? repeatInterleave(shared, floorDiv(query.size(-3), shared.size(-3)), -3)
                    : shared;
  };
  Tensor keys = forEveryHead(upcast[1]);
  Tensor values = forEveryHead(upcast[2]);
  Tensor weights = matmul(scaledQuery, transpose(keys) * C);
  if (mask)
    addInPlace(weights, mask);
  weights = safeSoftmax(weights);
  weights = dropout(weights, options.dropout, true);
  // PyTorch casts the weights back too, although only the output is returned.
  Tensor returnedWeights = to(weights, query.dtype());
  return to(matmul(weights, values), query.dtype());
}

} // namespace

Tensor ops::scaledDotProductAttention(Tensor query, Tensor key, Tensor value, Tensor mask,
                                      AttentionOptions options) {
  AutocastScope cast(Cast::Lower, {&query, &key, &value, &mask});
  Shape scores = checkAttentionShapes(query, key, value, options.isGrouped);
  Kernels::FusedAttention fused = chooseFused({query, key, value}, mask, options);
  if (mask) {
    if (mask.dtype() != query.dtype())
      requireDType(mask, {DType::Bool, DType::F32},
                   "an attention mask that is not of the query's dtype");
    requireBroadcastsTo(mask, scores, "the attention mask");
    if (options.isCausal && !fused)
      throw Failure{Diag::InvalidArgument, "`attn_mask` and `is_causal` cannot both be given",
                    "is_causal"};
  }
  Tensor added = additiveMask(mask, query.dtype());
  return fused ? fused({query, key, value}, added)
               : unfusedAttention(query, key, value, added, options);
}

void registerAttention(Registry &registry) {
  registry.describe(
      "Attention",
      "On CUDA the kernel is chosen by dtype, mask, head size and compute capability. On the CPU, "
      "the fused kernel needs 4-d inputs with one head size and a packed last axis, no dropout, "
      "and a mask of rank 2 or 4 that needs no gradient. Otherwise the whole score matrix is "
      "built, in f32. A `bool` mask is copied to floats at each call.");
  registry.function(Functional,
                    "scaled_dot_product_attention(query, key, value, attn_mask=None, "
                    "dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False)",
                    [](Arguments &a) -> Object {
                      return scaledDotProductAttention(
                          a.tensor("query"), a.tensor("key"), a.tensor("value"),
                          a.optionalTensor("attn_mask"),
                          {a.probability("dropout_p"), a.flag("is_causal"), a.flag("enable_gqa")});
                    });
}

} // namespace willfit
