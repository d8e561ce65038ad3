// The size of a quantized weight, and what a product with one allocates. docs/large-models.md has
// the source of each figure.
#include "Adapt/Adaptation.h"
#include "Ops/Operators.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using enum QuantizeSettings::Format;

constexpr int64_t MxBlock = 32;

static int64_t bitsOf(const QuantizeSettings &format) {
  return format.format == Int8 || format.format == FP8 ? 8 : format.bits;
}

Size scaleBytes(ArrayRef<Size> shape, const QuantizeSettings &format) {
  Size rows = shape.end()[-2];
  Size columns = shape.back();
  Size groups = format.group > 0 ? ceilDiv(columns, format.group) : 1;
  switch (format.format) {
  case NF4: {
    constexpr int64_t ScalesInBlock = 256;
    Size scales = ceilDiv(rows * columns, format.group);
    return format.quantizesScales ? scales + 4 * ceilDiv(scales, ScalesInBlock) : 4 * scales;
  }
  case Int8:
    return 4 * rows;
  case GPTQ:
  case AWQ:
    return 2 * groups * rows + ceilDiv(groups * rows * format.bits, 8) +
           (format.format == GPTQ ? 4 * columns : 0);
  case FP8:
    return 4 * (format.scalesRows  ? rows
                : format.group > 0 ? groups * ceilDiv(rows, format.group)
                                   : 1) +
           (format.scalesInput ? 4 : 0);
  case NVFP4:
    // An f32 for the matrix, and one for its input.
    return rows * groups + 8;
  case GGUF:
    return 0;
  case MXFP4:
    break;
  }
  return rows * ceilDiv(columns, MxBlock);
}

/// Of one matrix, with its scales and zero points.
static Size packedBytes(ArrayRef<Size> shape, const QuantizeSettings &format) {
  Size columns = format.format == MXFP4 ? MxBlock * ceilDiv(shape.back(), MxBlock) : shape.back();
  return ceilDiv(shape.end()[-2] * columns * bitsOf(format), 8) + scaleBytes(shape, format);
}

/// Below this many rows, the format's own kernel reads the packed weight.
static int64_t expandsFromRows(const QuantizeSettings &format) {
  return format.format == NF4    ? 2
         : format.format == GPTQ ? 128
         : format.format == AWQ  ? 1024
                                 : INT64_MAX;
}

void pack(const Tensor &weight, const QuantizeSettings &format) {
  Builder &builder = weight.builder();
  Storage &storage = builder.storageOf(weight);
  storage.bytes =
      product(ArrayRef(weight.shape()).drop_back(2)) * packedBytes(weight.shape(), format);
  // torchao holds an i64 code for each element, its value, and that value scaled.
  storage.format = format.isTorchao ? PackedFormat{1, 8 + 2 * info(weight.dtype()).bits / 8}
                                    : PackedFormat{expandsFromRows(format)};
  builder.module.hasQuantizedWeights = true;
}

/// bitsandbytes' `MatMul8bitLt`. It quantizes a copy of the input in f16, multiplies in i32, and
/// answers in the input's dtype whatever autocast says.
static Tensor int8Linear(const Tensor &input, const Tensor &weight, const Tensor &bias) {
  llvm::SaveAndRestore autocast(input.builder().modes.autocast, std::optional<DType>());
  Tensor rows = ops::contiguous(input);
  if (rows.isTracked())
    rows = Kernel({"int8_input", OpClass::View, &PassesThrough, trait::HoldsOperand}, rows)
               .alias(rows.type());
  Tensor half = ops::to(ops::detach(rows), DType::F16);
  Tensor narrow = Kernel({"quantize", OpClass::Pointwise}, half).make({DType::I8, rows.shape()});
  half = {};
  Tensor wide =
      Kernel({"int8_product", OpClass::Product}, narrow)
          .make({DType::I32, {product(ArrayRef(rows.shape()).drop_back()), weight.size(0)}});
  return ops::linear(rows, ops::to(weight, rows.dtype()),
                     bias ? ops::to(bias, rows.dtype()) : bias);
}

Tensor quantizedLinear(Instance &layer, const Tensor &input, const QuantizeSettings &format) {
  Tensor weight = layer.weight("weight");
  Tensor bias = layer.weight("bias");
  ops::requireFloating(input, "linear");
  if (format.format == Int8)
    return int8Linear(input, weight, bias);
  Tensor cast = ops::to(input, weight.dtype());
  // These multiply quantized inputs.
  Tensor narrow;
  if (format.format == FP8 || format.format == NVFP4)
    narrow = Kernel({"quantize", OpClass::Pointwise}, cast)
                 .make({format.format == FP8 ? DType::F8E4M3 : DType::U4, cast.shape()});
  Tensor result = ops::linear(cast, weight, bias ? ops::to(bias, weight.dtype()) : bias);
  return format.format == NF4 || !layer.builder().modes.autocast ? ops::to(result, input.dtype())
                                                                 : result;
}

} // namespace willfit
