// The flash-attn package, version 2.8, as transformers calls it. The saved tensors are those of
// flash_attn_interface.py, and the workspaces those of flash_api.cpp.
#include "Ops/Networks/Attention.h"

namespace willfit {

using namespace ops;

namespace {

void requireFlashCanRun(const Tensor &query, const Tensor &key, const Tensor &value) {
  auto refuse = [](const std::string &reason) {
    throw Failure{.id = Diag::InvalidSetting,
                  .message = "flash-attn " + reason,
                  .hint = "`attention = sdpa` has no such limit"};
  };
  if (!query.kernels().isCuda())
    refuse("runs only with `runtime = cuda`");
  if (int capability = query.builder().module.target.capability; capability < 80)
    refuse(fmt::format("needs compute capability 8.0, and this card has {}.{}", capability / 10,
                       capability % 10));
  if (!isHalf(query.dtype()))
    refuse(
        fmt::format("takes only f16 and bf16, not {}; set `dtype` or `autocast`", query.dtype()));
  if (query.size(3) > 256)
    refuse(fmt::format("takes heads of at most 256 features, not {}", query.size(3).value()));
  for (const Tensor *each : {&key, &value})
    requireSameDType(query, *each, "flash_attention");
}

/// The tokens that are not padding, taken out or put back. At worst that is nearly all of them.
Tensor moveTokens(StringRef name, const Tensor &input, const Tensor &indices) {
  static constexpr Derivative Moving{
      saves::input(1), [](Backward &b) {
        b.set(0, b.kernel().make(headsInside(b.inputType().dtype, b.inputType().shape)));
      }};
  return Kernel({name, OpClass::Pointwise, &Moving}, {input, indices})
      .make(headsInside(input.dtype(), input.shape()));
}

Tensor withHeadsInside(const Tensor &input) {
  return transpose(contiguous(transpose(input, 1, 2)), 1, 2);
}

Tensor unpad(const Tensor &input, const Tensor &indices) {
  const TensorType &type = input.type();
  bool rowsAdjoin = input.size(0) == 1 || type.strides[0] == type.strides[2] * input.size(2);
  return moveTokens("unpad_input", rowsAdjoin ? input : withHeadsInside(input), indices);
}

Tensor flashKernel(std::array<Tensor, 3> inputs, const Tensor &sinks, bool hasLengths) {
  Size width = inputs[0].size(3);
  bool isWidened = width % 8 != 0;
  for (Tensor &each : inputs)
    each = isWidened ? pad(each, {0, roundUp(width, 8) - width}) : each;
  const auto &[query, key, value] = inputs;
  Size heads = query.size(0) * query.size(1);
  Size rows = hasLengths ? query.size(2) + 128 : roundUp(query.size(2), 128);
  // The backward kernel sums the queries' gradient in f32, beside one number for each row.
  Size scratch = 4 * heads * rows * (roundUp(width, width <= 128 ? 32 : 64) + 1);
  if (key.size(1) != query.size(1))
    scratch += 2 * TensorType(query.dtype(), {heads, key.size(2), query.size(3)}).bytes();
  Tensor output =
      Kernel(fusedAttentionInfo(hasLengths ? "flash_attn_varlen" : "flash_attn", FusedBackward),
             {query, key, value, sinks})
          .attributes(scratch)
          .makeAll({headsInside(query.dtype(), query.shape()),
                    {DType::F32, {query.size(0), query.size(1), query.size(2)}}})
          .front();
  return isWidened ? narrow(output, -1, width) : output;
}

Tensor attendUnpadded(const Tensor &query, const Tensor &key, const Tensor &value,
                      const Tensor &sinks) {
  Tensor indices =
      fresh(query.builder(), "nonzero", {DType::I64, {key.size(0), 1, key.size(2), 1}});
  Tensor keys = unpad(key, indices);
  Tensor values = unpad(value, indices);
  Tensor queries = query.size(2) == 1 ? query : unpad(query, indices);
  Tensor output = flashKernel({queries, keys, values}, sinks, true);
  return moveTokens("pad_input", output, indices);
}

Object flashAttention(Arguments &a) {
  Tensor query = a.tensor("query");
  Tensor key = a.tensor("key");
  Tensor value = a.tensor("value");
  for (const Tensor *each : {&query, &key, &value})
    requireRank(*each, 4, 4, "`flash_attention`");
  checkAttentionShapes(query, key, value, /*isGrouped=*/true);
  Size valueWidth = value.size(3);
  if (valueWidth > query.size(3))
    a.reject("value", "the values' heads cannot be larger than the queries'");
  if (valueWidth != query.size(3))
    value = pad(value, {0, query.size(3) - valueWidth});
  // Where peft has made a quantized model's norms f32, transformers casts back.
  std::optional<DType> half = a.builder->modes.autocast;
  if (!half && a.builder->module.hasQuantizedWeights)
    half = DType::BF16;
  if (half && query.dtype() == DType::F32)
    for (Tensor *each : {&query, &key, &value})
      *each = to(*each, *half);
  requireFlashCanRun(query, key, value);
  Tensor sinks = a.optionalTensor("sinks");
  if (sinks) {
    requireShape(sinks, query.size(1), "`sinks`");
    sinks = view(sinks, {1, query.size(1), 1, 1});
  }
  StringRef rows = a.string("rows");
  Tensor output =
      rows == "padded" ? attendUnpadded(query, key, value, sinks)
      : rows == "packed"
          ? flashKernel({withHeadsInside(query), withHeadsInside(key), withHeadsInside(value)},
                        sinks, true)
          : flashKernel({query, key, value}, sinks, false);
  return valueWidth == query.size(3) ? output : narrow(output, -1, valueWidth);
}

} // namespace

void registerFlashAttention(Registry &registry) {
  registry.describe("Attention",
                    "The flash-attn package, on tensors of [batch, heads, length, size]. It takes "
                    "no mask. From `padded` rows the tokens are copied out, and the result is "
                    "copied back. It needs half precision, and compute capability 8.0.");
  registry.function(
      Functional, "flash_attention(query, key, value, rows='whole'|'padded'|'packed', sinks=None)",
      flashAttention);
}

} // namespace willfit
