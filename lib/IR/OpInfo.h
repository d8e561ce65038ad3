// What the passes may know of an operation. The operator's own file supplies it.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

struct Derivative;
class OperationTypes;

enum class OpClass : uint8_t {
  /// A kernel that a pass cannot see into.
  Opaque,
  /// Makes a tensor from no other.
  Constructor,
  /// Each element of the result follows from the same element of each operand.
  Pointwise,
  Reduction,
  /// Keeps its operand's shape, but reads whole axes: norms and softmax.
  Normalization,
  /// Of matrices, or of stacks of them. The factors are its operands.
  Product,
  Attention,
  /// Rows of its first operand, a table, chosen by its second.
  Lookup,
  /// Its operands, end to end.
  Concatenation,
  View,
};

/// An operator's class under autocast. The runtime's kernels decide those that name a device.
enum class Cast : uint8_t {
  None,
  /// Operands go to the half-precision type.
  Lower,
  Float,
  /// Operands go to f32 if any is f32.
  Widest,
  /// The call gets `dtype=f32`, and its operands stay as they are.
  FloatResult,
  FloatOnCpu,
  WidestOnCpu,
  LowerOnCuda,
  FloatOnCuda,
  WidestOnCuda,
  FloatResultOnCuda,
  /// It joined CUDA's list later than the others.
  FloatOnRecentCuda,
};

namespace trait {
/// The first operand is added to the product of the next two.
constexpr uint16_t AddsFirst = 1 << 0;
/// It orders elements, so it needs all of them.
constexpr uint16_t Ranks = 1 << 1;
constexpr uint16_t Permutes = 1 << 2;
constexpr uint16_t Reshapes = 1 << 3;
/// It resizes an axis, yet a part of that axis gives a part of the result.
constexpr uint16_t WorksOnParts = 1 << 4;
/// Its result is noise, which takes the form of whatever it is applied to.
constexpr uint16_t MakesNoise = 1 << 5;
/// Its result stays in autocast's cache of weights.
constexpr uint16_t StaysCached = 1 << 6;
/// An alias that sees the in-place writes to its operand.
constexpr uint16_t SharesVersion = 1 << 7;
/// Its result is a new leaf for autograd.
constexpr uint16_t MakesLeaf = 1 << 8;
/// Another operator's own backward kernel.
constexpr uint16_t IsBackwardKernel = 1 << 9;
/// It reads a quantized weight as it is packed.
constexpr uint16_t ReadsPacked = 1 << 10;
/// Its node holds its operand as an attribute, which lasts as long as the graph does: neither a
/// checkpoint, nor offloading, nor the backward pass frees it.
constexpr uint16_t HoldsOperand = 1 << 11;
/// It leaves its operand where its layer's siblings can reach it, as Gemma 4 does keys and values.
constexpr uint16_t Stashes = 1 << 12;
/// The gradient of its first operand has only the rows that it read.
constexpr uint16_t HasSparseGradient = 1 << 15;
} // namespace trait

struct OpInfo {
  /// For people to read. No pass tests it.
  StringRef name;
  OpClass opClass = OpClass::Opaque;
  /// Null if autograd does not see it.
  const Derivative *derivative = nullptr;
  /// A mask of `trait`.
  uint16_t traits = 0;
  Cast cast = Cast::None;
  /// Its multiply-adds. Null if those are too few to count.
  int64_t (*cost)(const OperationTypes &) = nullptr;

  bool is(OpClass wanted) const { return opClass == wanted; }
  bool has(uint16_t wanted) const { return (traits & wanted) != 0; }
  bool operator==(const OpInfo &) const = default;
};

} // namespace willfit
