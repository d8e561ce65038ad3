// axolotl's LoRA functions, which come from unsloth. Each adds an adapter's product into its
// layer's, and saves only its input and the factors in that input's dtype. The MLP also saves the
// results of its first two layers, and writes their gradients over them.
#include "Ops/Fused/Fused.h"

namespace willfit::fused {

using namespace ops;

namespace {

/// The operands that come first. `Gate` and `Up` are the MLP's.
enum LoraOperand : uint8_t { Input, Dropped, Gate, Up, FirstLayer };
/// Those that follow, for each layer.
enum LayerOperand : uint8_t { Base, Down, UpFactor, CastDown, CastUp, LayerOperands };

size_t operandOf(size_t layer, LayerOperand which) {
  return FirstLayer + (layer * LayerOperands) + which;
}

size_t layersAmong(size_t operands) { return (operands - FirstLayer) / LayerOperands; }

TensorType withWidth(const Tensor &rows, DType dtype, Size width) {
  Shape shape = rows.shape();
  shape.back() = width;
  return {dtype, shape};
}

/// A packed weight is expanded for the product, by a rewrite, and any other is cast.
Tensor castBase(const Tensor &weight, DType dtype) {
  return weight.builder().storageOf(weight).isQuantized() ? weight : to(weight, dtype);
}

Kernel baseProduct(ArrayRef<Tensor> operands) {
  Kernel kernel({"mm"}, operands);
  kernel.calls(operands.front().kernels().productLibrary(false));
  return kernel;
}

void setFactorGradients(Backward &b, size_t layer) {
  for (auto [factor, cast] : {std::pair(Down, CastDown), std::pair(UpFactor, CastUp)})
    b.set(operandOf(layer, factor), zerosLike(b.input(operandOf(layer, cast))));
}

/// From the gradients of the results of the first layers, which all read the input.
void setInputGradients(Backward &b, ArrayRef<Tensor> grads) {
  for (auto [layer, grad] : llvm::enumerate(grads)) {
    setFactorGradients(b, layer);
    if (!grad)
      continue;
    Tensor weight = castBase(b.input(operandOf(layer, Base)), grad.dtype());
    if (b.gradients[Input])
      baseProduct({b.gradients[Input], grad, weight}).overwrite();
    else
      b.set(Input, baseProduct({grad, weight}).make({grad.dtype(), b.inputType().shape}));
  }
  if (b.hasInput(Dropped))
    b.set(Dropped, zerosLike(b.input(Dropped)));
}

constexpr Derivative OfProjections{saves::Inputs, [](Backward &b) {
                                     SmallVector<Tensor, 3> grads;
                                     for (const Tensor &grad : b.grads)
                                       grads.push_back(grad ? contiguous(grad) : grad);
                                     setInputGradients(b, grads);
                                   }};

constexpr Derivative OfMlp{
    saves::Inputs, [](Backward &b) {
      Tensor hidden =
          baseProduct({b.grad(), castBase(b.input(operandOf(2, Base)), b.grad().dtype())})
              .make(b.gradientType(Gate));
      setFactorGradients(b, 2);
      setInputGradients(b, {b.input(Gate), b.input(Up)});
    }};

int64_t loraCost(const OperationTypes &types) {
  int64_t elements = 0;
  for (size_t layer = 0; layer < layersAmong(types.operandCount()); ++layer)
    for (LayerOperand which : {Base, Down, UpFactor})
      elements = checkedAdd(elements, saturatedProduct(types.operand(operandOf(layer, which))));
  return saturatedProduct(ArrayRef<int64_t>(types.operand(Input)).drop_back(), elements);
}

SmallVector<Tensor> withLayers(SmallVector<Tensor> operands, ArrayRef<Adapted> layers) {
  DType dtype = operands.front().dtype();
  auto inside = withoutAutograd(operands.front().builder());
  for (const Adapted &layer : layers)
    operands.append({layer.weight, layer.down, layer.up, detach(to(layer.down, dtype)),
                     detach(to(layer.up, dtype))});
  return operands;
}

DType productType(const Tensor &input) {
  return input.builder().modes.autocast.value_or(input.dtype());
}

} // namespace

SmallVector<Tensor, 3> loraProjections(const Tensor &input, const Tensor &dropped,
                                       ArrayRef<Adapted> layers) {
  DType dtype = productType(input);
  SmallVector<TensorType, 3> types;
  for (const Adapted &layer : layers)
    types.push_back(withWidth(input, dtype, layer.weight.size(0)));
  Tensor cast = castBase(layers.front().weight, dtype);
  return Kernel({.name = "lora_linear", .derivative = &OfProjections, .cost = loraCost},
                withLayers({input, dropped, {}, {}}, layers))
      .calls(input.kernels().productLibrary(false))
      .makeAll(types);
}

Tensor loraMlp(const Tensor &input, const Tensor &dropped, ArrayRef<Adapted> layers) {
  DType dtype = productType(input);
  auto project = [&](const Adapted &layer) {
    return baseProduct({input, castBase(layer.weight, dtype)})
        .make(withWidth(input, dtype, layer.weight.size(0)));
  };
  Tensor gate = project(layers[0]);
  Tensor up = project(layers[1]);
  Tensor hidden = untracked("glu", {gate, up});
  Tensor cast = castBase(layers[2].weight, dtype);
  return Kernel({.name = "lora_mlp", .derivative = &OfMlp, .cost = loraCost},
                withLayers({input, dropped, gate, up}, layers))
      .make(withWidth(input, dtype, layers[2].weight.size(0)));
}

} // namespace willfit::fused
