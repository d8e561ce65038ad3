#pragma once

#include <cstdint>

namespace willfit {

/// What shape propagation does with a block that is like an earlier one.
enum class Blocks : uint8_t {
  /// It copies that one's part of the module. The module is the same as if it had not.
  Copied,
  /// So that each of the block's parts has an `Instance`.
  Evaluated,
  /// It copies a few, and leaves the rest out. That gives only an estimate; see `Module::samples`.
  Sampled,
};

} // namespace willfit
