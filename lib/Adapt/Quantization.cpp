// The size of a quantized weight, and what a product with one allocates. docs/large-models.md has
// the source of each figure.
#include "Adapt/Adaptation.h"
#include "Ops/Operators.h"

namespace willfit {

using enum QuantizeSettings::Format;

/// Of one matrix, with its scales and zero points.
static Size packedBytes(Size rows, Size columns, const QuantizeSettings &format) {
  Size count = rows * columns;
  Size groups = format.group > 0 ? ceilDiv(columns, format.group) : 1;
  switch (format.format) {
  case NF4: {
    constexpr int64_t ScalesInBlock = 256;
    Size scales = ceilDiv(count, format.group);
    return ceilDiv(count, 2) +
           (format.quantizesScales ? scales + 4 * ceilDiv(scales, ScalesInBlock) : 4 * scales);
  }
  case Int8:
    return count + 4 * rows;
  case GPTQ:
  case AWQ:
    return ceilDiv(count * format.bits, 8) + 2 * groups * rows +
           ceilDiv(groups * rows * format.bits, 8) + (format.format == GPTQ ? 4 * columns : 0);
  case FP8:
    return count + 4 * groups * (format.group > 0 ? ceilDiv(rows, format.group) : 1);
  case MXFP4:
    break;
  }
  constexpr int64_t Block = 32;
  return rows * ceilDiv(columns, Block) * ((Block / 2) + 1);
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
  storage.bytes = product(ArrayRef(weight.shape()).drop_back(2)) *
                  packedBytes(weight.size(-2), weight.size(-1), format);
  storage.format = {expandsFromRows(format)};
  builder.module.hasQuantizedWeights = true;
}

Tensor quantizedLinear(Instance &layer, const Tensor &input, const QuantizeSettings &format) {
  Tensor weight = layer.weight("weight");
  Tensor bias = layer.weight("bias");
  ops::requireFloating(input, "linear");
  Tensor cast = ops::to(input, weight.dtype());
  // The eight-bit formats multiply quantized inputs, and int8's product comes out in i32.
  Tensor narrow;
  Tensor wide;
  if (format.format == Int8 || format.format == FP8)
    narrow = Kernel({"quantize", OpClass::Pointwise}, cast)
                 .make({format.format == Int8 ? DType::I8 : DType::F8E4M3, cast.shape()});
  if (format.format == Int8)
    wide = Kernel({"int8_product", OpClass::Product}, narrow)
               .make({DType::I32, {product(ArrayRef(cast.shape()).drop_back()), weight.size(0)}});
  Tensor result = ops::linear(cast, weight, bias ? ops::to(bias, weight.dtype()) : bias);
  return format.format == NF4 || !layer.builder().modes.autocast ? ops::to(result, input.dtype())
                                                                 : result;
}

} // namespace willfit
