#include "Scenario/Records/Records.h"

#include "Support/Text.h"

#include <llvm/ADT/StringSwitch.h>

namespace willfit {

static QuantizeSettings readFormat(const Arguments &a, SourceRange range) {
  using enum QuantizeSettings::Format;
  if (a.signature->name == "GGUF")
    return readGguf(a, range);
  QuantizeSettings quantize{a.str(), range};
  quantize.format = llvm::StringSwitch<QuantizeSettings::Format>(a.signature->name)
                        .Case("Int8", Int8)
                        .Case("GPTQ", GPTQ)
                        .Case("AWQ", AWQ)
                        .Case("FP8", FP8)
                        .Case("MXFP4", MXFP4)
                        .Case("NVFP4", NVFP4)
                        .Default(NF4);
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
  quantize.scalesRows = a.flag("per_row");
  quantize.scalesInput = a.flag("input_scale");
  quantize.dequantizes = a.flag("dequantize");
  quantize.sparesEnds = a.has("upcast") && a["upcast"].is<StringRef>();
  quantize.upcasts = (quantize.sparesEnds || a.flag("upcast")) && !quantize.dequantizes;
  quantize.isTorchao = a.flag("torchao");
  quantize.packsHead = a.flag("head");
  quantize.packsExperts = a.flag("experts");
  if (a.takes("compute_dtype"))
    quantize.computeDType = floatingIn(a, "compute_dtype");
  quantize.skipped = namesIn(a, "skip");
  quantize.only = namesIn(a, "only");
  return quantize;
}

QuantizeSettings readQuantize(const SettingValue &given) {
  constexpr size_t MostFormats = 64;
  std::vector<QuantizeSettings> formats;
  given.value.forEachLeaf([&](const Object &part) {
    formats.push_back(
        readFormat(requireRecord(part, given.name, QuantizeCalls, "NF4()"), given.range));
  });
  if (formats.empty())
    fail(Diag::InvalidSetting, "`quantize` lists nothing; `None` turns it off");
  if (formats.size() > MostFormats)
    fail(Diag::InvalidSetting, "`quantize` can list {} formats at most", MostFormats);
  if (formats.size() > 1 && llvm::any_of(formats, [](const auto &each) { return !!each.gguf; }))
    fail(Diag::InvalidSetting, "`GGUF` covers every weight, so it cannot be in a list");
  QuantizeSettings quantize = formats.front();
  quantize.others.assign(formats.begin() + 1, formats.end());
  if (!quantize.others.empty())
    quantize.text =
        "[" + joinMapped(formats, [](const QuantizeSettings &each) { return each.text; }) + "]";
  quantize.upcasts = llvm::any_of(formats, [](const auto &each) { return each.upcasts; });
  return quantize;
}

} // namespace willfit
