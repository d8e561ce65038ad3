// An operator's derivative: what autograd saves for it, and its gradients as other operators.
#pragma once

#include "IR/Builder.h"

namespace willfit {

/// The tensors that a derivative reads, which autograd therefore keeps until it has run.
struct Saves {
  uint32_t inputs = 0;
  uint32_t results = 0;
  /// For the first inputs: those whose gradient reads it, as a mask. Zero means always.
  std::array<uint8_t, 4> readers = {};

  /// `needed` is the mask of the inputs that need a gradient.
  bool keepsInput(size_t index, uint32_t needed) const {
    uint32_t wanted = index < readers.size() ? readers[index] : 0;
    return (inputs >> std::min<size_t>(index, 31) & 1) != 0 &&
           (wanted == 0 || (wanted & needed) != 0);
  }
  bool keepsResult(size_t index) const { return index < 32 && (results >> index & 1) != 0; }

  constexpr Saves operator|(Saves other) const {
    for (size_t i = 0; i < readers.size(); ++i)
      other.readers[i] |= readers[i];
    return {inputs | other.inputs, results | other.results, other.readers};
  }
};

namespace saves {
constexpr Saves Nothing;
constexpr Saves Inputs{UINT32_MAX};
constexpr Saves input(int index) { return {1U << index}; }
constexpr Saves result(int index) { return {0, 1U << index}; }
/// Each of two factors is kept only if the other needs a gradient.
constexpr Saves factors(int a, int b) {
  Saves both = input(a) | input(b);
  both.readers[a] = 1 << b;
  both.readers[b] = 1 << a;
  return both;
}
constexpr Saves inputFor(int index, int reader) {
  Saves one = input(index);
  one.readers[index] = 1 << reader;
  return one;
}
} // namespace saves

/// One run of a derivative. A gradient may be left broadcast or in another dtype: the engine sums
/// and casts it.
class Backward {
public:
  Backward(Builder &builder, const Operation &operation, const Graph &forward)
      : builder(builder), operation(operation), forward(forward) {}

  Builder &builder;
  /// The gradient of each result; undefined for one that was not used.
  SmallVector<Tensor, 1> grads;
  SmallVector<Tensor, 3> savedInputs;
  SmallVector<Tensor, 3> savedResults;
  SmallVector<bool, 8> needed;
  SmallVector<Tensor, 3> gradients;

  const Tensor &grad() const { return grads.front(); }
  const Tensor &input(size_t index = 0) const { return savedInputs[index]; }
  const Tensor &result(size_t index = 0) const { return savedResults[index]; }
  bool needs(size_t index) const { return index < needed.size() && needed[index]; }
  void set(size_t index, Tensor gradient) { gradients[index] = std::move(gradient); }

  const TensorType &inputType(size_t index = 0) const {
    return forward.typeOf(operation.operands[index]);
  }
  const TensorType &resultType(size_t index = 0) const {
    return forward.typeOf(operation.results[index]);
  }
  bool hasInput(size_t index) const { return static_cast<bool>(operation.operands[index]); }
  ArrayRef<Size> attributes() const { return operation.attributes; }
  int attribute(size_t index) const { return static_cast<int>(attributes()[index].value()); }

  StringRef name() const { return operation.info.name; }
  /// Under `create_graph`, what a rule emits is differentiated in its turn.
  bool isRecorded() const { return builder.modes.gradEnabled; }

  /// The operator's own backward kernel, which reads the gradients and all that was saved.
  ///
  /// Its derivative is the operator's `second`. For that, its operands are the gradient, the inputs
  /// and the results, undefined where they were not saved. It has the operator's attributes, and
  /// then the mask of the gradients that it gives.
  Kernel kernel() const;
  // These two are for a `second`.
  /// The same backward kernel, on another gradient.
  Kernel again(const Tensor &grad) const;
  /// The gradient of the gradient that the kernel gave this input of the operator, if any.
  Tensor gradOfGradient(size_t index) const;

  /// A dense tensor of an input's shape.
  TensorType gradientType(size_t index, MemoryFormat format = MemoryFormat::Contiguous) const {
    return {inputType(index).dtype, inputType(index).shape, format};
  }
  /// Runs the backward kernel once for all the inputs in need; the first is laid out in `format`.
  void setAllByKernel(MemoryFormat format = MemoryFormat::Contiguous);

private:
  const Operation &operation;
  const Graph &forward;
};

struct Derivative {
  Saves saves;
  void (*rule)(Backward &);
  /// The derivative of `Backward::kernel`. Without one, recording that kernel is a doubt.
  const Derivative *second = nullptr;
};

/// The derivatives that many operators share.
namespace rules {
/// The gradient passes through.
void identity(Backward &backward);
void zero(Backward &backward);
/// One elementwise kernel over the gradient and what was saved.
void elementwise(Backward &backward);
/// One kernel with contiguous results.
void contiguous(Backward &backward);
/// One kernel that keeps the input's memory format.
void inInputFormat(Backward &backward);
} // namespace rules

inline constexpr Derivative PassesThrough{saves::Nothing, rules::identity};
inline constexpr Derivative IsFlat{saves::Nothing, rules::zero};
inline constexpr Derivative FromInput{saves::input(0), rules::elementwise};
inline constexpr Derivative FromResult{saves::result(0), rules::elementwise};
inline constexpr Derivative FromShape{saves::Nothing, rules::contiguous};

} // namespace willfit
