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
  if (builder.isMuted)
    return added;
  useAs(Use::Appended);
  return grow(added, axis, window);
}

Tensor Cache::store(ArrayRef<Argument> arguments, Builder &builder) {
  static const Signature Store = Signature::parse("store(state)");
  Arguments a(Store, arguments, builder);
  if (a.hasUnknown())
    throw UnknownValue();
  const Tensor &state = a.input();
  if (!builder.isMuted) {
    useAs(Use::Stored);
    overwrite(state);
  }
  return state;
}

void Cache::useAs(Use wanted) {
  if (usage != Use::None && usage != wanted)
    fail(Diag::InvalidArgument, "a cache takes either `append` or `store`, and this gets both");
  usage = wanted;
}

} // namespace willfit
