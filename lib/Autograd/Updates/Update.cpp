#include "Autograd/Updates/Update.h"

#include "Ops/Core/Sparse.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

bool Update::isForeach() const {
  return settings.foreach.value_or(builder.kernels.optimizerUpdate() == Kernels::Update::Foreach &&
                                   prefersForeach());
}

void Update::check(const Parameter &parameter) const {
  bool isSparse = sparse::is(*parameter.grad);
  StringRef reason =
      isSparse && settings.has("fused") ? "refuses it with `fused`" : objection(isSparse);
  if (!reason.empty())
    fail(Diag::InvalidSetting, "the gradient of `{}` is {}, and `{}` {}",
         builder.storageOf(parameter.weight).name, isSparse ? "sparse" : "dense", settings.name,
         reason);
}

int64_t Update::createState(Parameter &parameter) {
  llvm::SaveAndRestore role(builder.at.role, Role::OptimizerState);
  growing = &parameter;
  addState(parameter.weight);
  return std::exchange(pagedBytes, 0);
}

void Update::run(const Group &members) {
  group = &members;
  builder.at.moveTo(builder.storageOf(firstWeight()));
  if (sparse::is(*members.front()->grad))
    updateSparse(*members.front());
  else if (settings.has("fused") || builder.kernels.optimizerUpdate() == Kernels::Update::InPlace)
    finish(givenGrads());
  else
    update();
}

const Tensor &Update::keep(StringRef name, const TensorType &type) {
  return growing->state.emplace_back(ops::fresh(builder, name, type));
}

void Update::keepCounter(StringRef name) {
  if (builder.kernels.optimizerUpdate() != Kernels::Update::Foreach || settings.has("fused") ||
      settings.has("capturable"))
    keep(name, {DType::F32, {}});
}

Update::Tensors Update::each(function_ref<Tensor(Parameter &)> make) const {
  return Tensors(llvm::map_range(*group, [&](Parameter *p) { return make(*p); }));
}

Update::Tensors Update::like(StringRef name, ArrayRef<Tensor> inputs) {
  return Tensors(
      llvm::map_range(inputs, [&](const Tensor &input) { return ops::untracked(name, input); }));
}

Update::Tensors Update::withNumber(StringRef name, ArrayRef<Tensor> inputs) const {
  Tensor wrapped = number();
  return like(name, inputs);
}

Update::Tensors Update::state(size_t index) const {
  return each([&](Parameter &p) { return p.state[index]; });
}

Update::Tensors Update::givenGrads() const {
  return each([](Parameter &p) { return *p.grad; });
}

void Update::prepareGrads() {
  bool isNegated = settings.has("maximize");
  bool isDecoupled = settings.kind->isDecoupled || settings.has("decoupled_weight_decay");
  grads = each([&](Parameter &p) { return isNegated ? -*p.grad : *p.grad; });
  if (settings.has("weight_decay") && !isDecoupled && !(isForeach() && isNegated))
    grads = like("weight_decay", grads);
}

Tensor Update::number() const { return isForeach() ? Tensor() : ops::operand(builder, 1.0); }

void Update::finish(ArrayRef<Tensor> steps) {
  for (auto [parameter, step] : llvm::zip(*group, steps)) {
    SmallVector<Tensor, 8> operands{parameter->weight, *parameter->grad, step};
    operands.append(parameter->state);
    Kernel({"update", OpClass::Pointwise}, operands).overwrite();
  }
}

} // namespace willfit
