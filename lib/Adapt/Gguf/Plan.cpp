// What `quantize = GGUF(...)` does: it gives every parameter one of ggml's types.
#include "Adapt/Adaptation.h"
#include "Adapt/Gguf/Mixer.h"
#include "Support/Text.h"

namespace willfit {

/// Null if `types` does not list it. `used` gets the key that does.
static const GgmlType *listedType(const GgufTypes &types, const gguf::RoledWeight &weight,
                                  llvm::StringSet<> &used) {
  auto found = types.listed.find(weight.path);
  std::string number = fmt::format(".{}.", weight.block);
  if (size_t at = weight.path.find(number); found == types.listed.end() && at != std::string::npos)
    found = types.listed.find(std::string(weight.path).replace(at, number.size(), ".*."));
  if (found == types.listed.end())
    return nullptr;
  used.insert(found->first());
  return found->second[std::max<int64_t>(weight.block, 0) % found->second.size()];
}

void Adaptation::planGguf(const Module &plain, const Settings &settings, Diagnostics &diagnostics) {
  if (!settings.isEnginePass) {
    diagnostics
        .report(Diag::InvalidSetting, quantize->range,
                "GGUF weights are only served: transformers unpacks them as it loads")
        .note({}, "set `--engine 'LlamaCpp()'`, or count them unpacked with `--quantize None`");
    return;
  }
  const GgufTypes &types = *quantize->gguf;
  gguf::RoledModel model = gguf::assignRoles(plain);
  std::vector<const GgmlType *> mixed =
      types.mix ? gguf::mixTypes(model, *types.mix, types.hasImatrix)
                : std::vector(model.weights.size(), findGgmlType("f32"));
  llvm::StringSet<> used;
  for (auto [weight, usual] : llvm::zip(model.weights, mixed)) {
    const GgmlType *listed = listedType(types, weight, used);
    typesInFile[weight.path] = listed ? listed : usual;
  }
  for (StringRef key : types.listed.keys())
    if (!used.contains(key))
      warnings.report(Diag::NoEffect, quantize->range,
                      fmt::format("in `types`, `{}` is the path of no weight", printable(key)));
  if (types.mix && findGgmlType(types.mix->usualType)->isQuantized())
    addCaveat(fmt::format("The weights have the types that llama-quantize chooses for {}. A "
                          "published file may have others: name it as the model to count those.",
                          types.mix->name));
}

void pack(const Tensor &weight, const GgmlType &type) {
  Builder &builder = weight.builder();
  Storage &storage = builder.storageOf(weight);
  storage.bytes = ceilDiv(product(weight.shape()), type.blockElements) * type.blockBytes;
  // ggml's kernels read the blocks as they are.
  storage.format = PackedFormat{.expandsFromRows = INT64_MAX, .ggml = &type};
  builder.module.hasQuantizedWeights = true;
}

} // namespace willfit
