// Second derivatives of the operators that are linear in each operand.
#include "Ops/Core/ConvolutionCall.h"
#include "Ops/Second/Second.h"

namespace willfit::second {

using namespace ops;

constexpr Derivative Missing{saves::Nothing, [](Backward &b) {
                               fail(Diag::InvalidStep,
                                    "PyTorch has no derivative for `{}`, so a gradient that came "
                                    "through it cannot be differentiated",
                                    b.name());
                             }};

/// Indices follow the gradient and the forward input. That input gets zeros, which flow on.
template <const Derivative &Next> static void applyAdjoint(Backward &b) {
  if (b.needs(0)) {
    SmallVector<Tensor, 4> operands{b.grad(), Tensor()};
    llvm::append_range(operands, llvm::drop_begin(b.savedInputs, 2));
    bool keepsRank = b.grad().rank() == b.inputType().rank();
    MemoryFormat format = keepsRank ? b.grad().type().suggestedFormat() : MemoryFormat::Contiguous;
    b.set(0, Kernel({b.name(), OpClass::Opaque, &Next}, operands).make(b.gradientType(0, format)));
  }
  if (b.needs(1))
    b.set(1, zeros(b.builder, b.inputType(1).dtype, b.inputType(1).shape));
}

constexpr Saves SavedIndices{~3U};
constexpr Derivative Adjoint{SavedIndices, applyAdjoint<Adjoint>};
constexpr Derivative SavingAdjoint{SavedIndices, applyAdjoint<AdjointWithGradient>};
constexpr Derivative AdjointWithGradient{SavedIndices | saves::input(0), applyAdjoint<Adjoint>};

constexpr Derivative Slicing{
    saves::Nothing, [](Backward &b) {
      int axis = b.attribute(0);
      b.set(0, narrow(b.grad(), axis, b.inputType().shape[axis], b.attributes()[1]));
    }};

constexpr Derivative Selecting{saves::Nothing,
                               [](Backward &b) { b.set(0, select(b.grad(), b.attribute(0))); }};

/// A convolution whose shape is known. It copies the operands that are not packed.
static Tensor convolveTo(const Tensor &input, const Tensor &weight, ArrayRef<Size> shape,
                         Size groups, bool isTransposed) {
  MemoryFormat format = std::max(input.type().suggestedFormat(), weight.type().suggestedFormat());
  TensorType type(input.dtype(), shape, format);
  Size copies = 0;
  for (const Tensor *operand : {&input, &weight})
    copies += operand->type().isContiguous(format) ? 0 : operand->type().bytes();
  Shape attributes{groups, isTransposed};
  attributes.resize(shape.size(), 0);
  return Kernel({"convolution", OpClass::Opaque, &convolutionDerivative()},
                {input, weight, Tensor()})
      .attributes(attributes)
      .scratch(copies)
      .workspace(input.kernels().convolutionWorkspace(
          {input.type(), weight.type(), type, groups, isTransposed, input.builder().module.target}))
      .make(type);
}

static Tensor packedOnCuda(const Tensor &tensor) {
  return tensor.kernels().isCuda() ? contiguous(tensor) : tensor;
}

/// The weight's gradient is a convolution over the batch, and is run for one group at a time.
static Tensor filterGradient(const Backward &b, const Tensor &ofInput) {
  const TensorType &weight = b.inputType(2);
  int64_t groups = b.attributes()[0].pin();
  bool isTransposed = b.attribute(1) != 0;
  Shape shape{weight.shape[1], floorDiv(weight.shape[0], groups)};
  for (int axis = 2; axis < weight.rank(); ++axis)
    shape.push_back(weight.shape[axis] + b.attributes()[axis]);
  Tensor outputs = transpose(b.input(0), 0, 1);
  Tensor inputs = transpose(ofInput, 0, 1);
  SmallVector<Tensor> parts;
  for (int64_t group = 0; group < groups; ++group) {
    auto share = [&](const Tensor &all) {
      return groups == 1 ? all : narrow(all, 0, floorDiv(all.size(0), groups));
    };
    Tensor input = share(inputs);
    Tensor output = packedOnCuda(share(outputs));
    parts.push_back(isTransposed ? convolveTo(output, input, shape, 1, false)
                                 : convolveTo(input, output, shape, 1, false));
  }
  Tensor gradient = transpose(groups == 1 ? parts.front() : cat(parts, 1), 0, 1);
  for (int axis = 2; axis < weight.rank(); ++axis)
    if (gradient.size(axis) > weight.shape[axis])
      gradient = narrow(gradient, axis, weight.shape[axis]);
  return gradient;
}

/// All three gradients are worked out, needed or not.
constexpr Derivative Convolution{
    {0b111}, [](Backward &b) {
      Tensor ofInput = b.gradOfGradient(0);
      Tensor ofWeight = b.gradOfGradient(1);
      Size groups = b.attributes()[0];
      bool isTransposed = b.attribute(1) != 0;
      const Shape &output = b.inputType(0).shape;
      Tensor forGrad;
      if (ofInput)
        forGrad = convolveTo(ofInput, packedOnCuda(b.input(2)), output, groups, isTransposed);
      if (ofWeight) {
        ofWeight = packedOnCuda(ofWeight);
        Tensor term = convolveTo(b.input(1), ofWeight, output, groups, isTransposed);
        forGrad = forGrad ? forGrad + term : term;
      }
      if (Tensor ofBias = b.gradOfGradient(2)) {
        Shape perChannel(output.size(), 1);
        perChannel[1] = output[1];
        Tensor term = expand(view(contiguous(ofBias), perChannel), output);
        forGrad = forGrad ? forGrad + term : term;
      }
      b.set(0, forGrad);
      if (ofInput)
        b.set(2, filterGradient(b, ofInput));
      if (ofWeight)
        b.set(1, convolveTo(packedOnCuda(b.input(0)), ofWeight, b.inputType(1).shape, groups,
                            !isTransposed));
    }};

} // namespace willfit::second
