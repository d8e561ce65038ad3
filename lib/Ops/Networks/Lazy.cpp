#include "Ops/Networks/Lazy.h"

namespace willfit {

const LayerKind *eagerKind(const LayerKind &kind) {
  StringRef name = kind.name();
  return name.consume_front("Lazy") ? Registry::get().findLayer(name) : nullptr;
}

ArgumentList eagerArguments(const LayerKind &lazy, ArrayRef<Argument> given, Builder &builder) {
  Arguments bound(lazy.signature, given, builder);
  ArgumentList named{{Inferred()}};
  for (auto [parameter, value, range] :
       llvm::zip(lazy.signature.parameters, bound.values, bound.ranges))
    named.push_back({value, parameter.name, range});
  return named;
}

void registerLazy(Registry &registry) {
  registry.describe("Lazy layers", "Each is the layer without `Lazy` in its name, with `_` for its "
                                   "first argument. Reports and selectors know it by that name.");
  auto add = [&](const std::string &name) {
    std::string rest = registry.findLayer(name)->signature.text.split(", ").second.str();
    // Only the lazy instance norms have weights and statistics by default.
    constexpr StringRef Without = "affine=False, track_running_stats=False";
    if (size_t at = rest.find(Without); at != std::string::npos)
      rest.replace(at, Without.size(), "affine=True, track_running_stats=True");
    registry.layer(fmt::format("Lazy{}({}", name, rest), {});
  };
  add("Linear");
  for (StringRef family : {"Conv", "ConvTranspose", "BatchNorm", "InstanceNorm"})
    for (int axes : {1, 2, 3})
      add(fmt::format("{}{}d", family, axes));
}

} // namespace willfit
