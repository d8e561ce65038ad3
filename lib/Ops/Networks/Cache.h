// What a `cache` statement declares. This one holds nothing, as outside generation; a runtime's
// decoder makes those that do.
#pragma once

#include "Ops/Core/Arguments.h"

namespace willfit {

class Cache {
public:
  virtual ~Cache() = default;

  /// The method of that name. Gives all that attention may read.
  Tensor append(ArrayRef<Argument> arguments, Builder &builder);
  /// What it holds, in the dtype that it was given; undefined if it is empty.
  virtual Tensor contents() const { return {}; }

protected:
  virtual Tensor grow(const Tensor &added, int /*axis*/, std::optional<Size> /*window*/) {
    return added;
  }
};

} // namespace willfit
