#include "Autograd/Optimizer.h"

#include "Autograd/Updates/Update.h"
#include "Ops/Core/Sparse.h"

#include <llvm/ADT/MapVector.h>

namespace willfit {

using namespace ops;

static std::unique_ptr<Update> makeUpdate(Builder &builder, const OptimizerSettings &settings) {
  std::unique_ptr<Update> update = makeTorchUpdate(builder, settings);
  return update ? std::move(update) : makeLibraryUpdate(builder, settings);
}

Optimizer::Optimizer(Builder &builder, const OptimizerSettings &settings,
                     std::vector<Parameter> all)
    : builder(builder), settings(settings), parameters(std::move(all)) {
  std::unique_ptr<Update> update = makeUpdate(builder, settings);
  for (Parameter &parameter : parameters) {
    if (update->startsWithState())
      update->createState(parameter);
    if (settings.kind->isPaged)
      builder.addCaveat("Paged state is counted on the host, where it goes when the GPU is full.");
    if (!update->takes(parameter.weight))
      builder.addCaveat(fmt::format(
          "{} updates matrices only. The other parameters are given to AdamW.", settings.name));
  }
}

void Optimizer::clipGradients() { clipGradientNorm(parameters); }

void clipGradientNorm(ArrayRef<Optimizer::Parameter> parameters) {
  SmallVector<Tensor> norms;
  for (const Optimizer::Parameter &parameter : parameters) {
    if (sparse::is(*parameter.grad))
      fail(Diag::InvalidSetting, "PyTorch cannot clip a sparse gradient");
    if (*parameter.grad)
      norms.push_back(norm(*parameter.grad));
  }
  if (norms.empty())
    return;
  Tensor total = norm(stack(norms, 0));
  norms.clear();
  for (const Optimizer::Parameter &parameter : parameters)
    if (*parameter.grad)
      Kernel({"clip", OpClass::Pointwise}, {*parameter.grad, total}).overwrite();
}

void Optimizer::step() {
  std::vector<Parameter *> waiting;
  for (Parameter &parameter : parameters)
    if (*parameter.grad)
      waiting.push_back(&parameter);
  const OptimizerSettings adamW;
  for (const OptimizerSettings *each : {&settings, &adamW}) {
    std::unique_ptr<Update> update = makeUpdate(builder, *each);
    llvm::MapVector<std::pair<int, size_t>, Update::Group> groups;
    for (Parameter *parameter : std::exchange(waiting, {})) {
      if (!update->takes(parameter->weight)) {
        waiting.push_back(parameter);
        continue;
      }
      builder.at.moveTo(builder.storageOf(parameter->weight));
      update->check(*parameter);
      if (parameter->state.empty())
        pagedBytes += update->createState(*parameter);
      bool isAlone = !update->isForeach() || sparse::is(*parameter->grad);
      groups[{isAlone, isAlone ? groups.size() : update->groupKey(parameter->weight)}].push_back(
          parameter);
    }
    for (const auto &[key, group] : groups)
      update->run(group);
  }
}

} // namespace willfit
