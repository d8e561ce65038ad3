#include "Ops/Networks/Cache.h"

namespace willfit {

Tensor Cache::append(ArrayRef<Argument> arguments, Builder &builder) {
  static const Signature Append = Signature::parse("append(new, dim=-2, window=None)");
  Arguments a(Append, arguments, builder);
  if (a.hasUnknown())
    throw UnknownValue();
  const Tensor &added = a.input();
  int axis = a.axis("dim", added);
  added.size(axis); // fails for a scalar
  std::optional<Size> window = a.has("window") ? std::optional(a.positive("window")) : std::nullopt;
  return builder.isMuted ? added : grow(added, axis, window);
}

} // namespace willfit
