#include "Scenario/Records/Records.h"

namespace willfit {

QuantizeSettings readQuantize(const SettingValue &given) {
  using enum QuantizeSettings::Format;
  const Arguments &a = requireRecord(given.value, given.name, QuantizeCalls, "NF4()");
  StringRef name = a.signature->name;
  QuantizeSettings quantize{a.str(), given.range};
  quantize.format = name == "Int8"    ? Int8
                    : name == "GPTQ"  ? GPTQ
                    : name == "AWQ"   ? AWQ
                    : name == "FP8"   ? FP8
                    : name == "MXFP4" ? MXFP4
                                      : NF4;
  if (a.takes("bits")) {
    quantize.bits = a.integer("bits");
    if (!llvm::is_contained({2, 3, 4, 8}, quantize.bits))
      a.reject("bits", "`bits` must be 2, 3, 4 or 8");
  }
  // Their own configurations write -1 for no groups.
  for (StringRef parameter : {"group", "block"})
    if (a.has(parameter) && (quantize.format == NF4 || a.size(parameter) != -1))
      quantize.group = countIn(a, parameter, 1 << 20);
  if (quantize.format == NF4 && quantize.group == 0)
    a.reject("block", "`block` must be a positive integer");
  quantize.quantizesScales = a.flag("double_quant");
  quantize.upcasts = a.flag("upcast");
  if (a.takes("compute_dtype"))
    quantize.computeDType = floatingIn(a, "compute_dtype");
  quantize.skipped = namesIn(a, "skip");
  return quantize;
}

} // namespace willfit
