#include "Eval/Loss.h"

#include "Eval/Generation.h"
#include "Ops/Operators.h"
#include "Support/Text.h"

namespace willfit {

/// The dtype that an output would have if autocast were off: that of the model's own weights.
static DType dtypeWithoutAutocast(const Tensor &output, const Settings &settings) {
  if (output.dtype() != settings.autocast)
    return output.dtype();
  const Graph &graph = output.builder().graph;
  for (ValueId resident : llvm::reverse(graph.residents))
    if (graph.storageOf(resident).role == Role::Parameter &&
        isFloating(graph.typeOf(resident).dtype))
      return graph.typeOf(resident).dtype;
  return settings.dtype.value_or(DType::F32);
}

static Tensor makeTarget(const Instance &loss, const Tensor &output, const Settings &settings) {
  StringRef type = loss.typeName();
  if ((loss.kind ? loss.kind->callSignature.parameters.size() : loss.model->inputs.size()) != 2)
    fail(Diag::InvalidSetting,
         "`{}` does not take one output and one target; compute it inside the model, and output "
         "the scalar",
         type);
  TensorType target(dtypeWithoutAutocast(output, settings), output.shape());
  if (type == "CrossEntropyLoss" || type == "NLLLoss" || type == "MultiMarginLoss") {
    ops::requireRank(output, 1, INT_MAX, fmt::format("`{}`", type));
    Shape shape = output.shape();
    shape.erase(shape.begin() + (shape.size() > 1));
    target = {DType::I64, shape};
  }
  if (!output.builder().modes.gradEnabled)
    return ops::fresh(output.builder(), "target", target);
  return output.builder().resident(Role::Input, "target", target, false);
}

/// One entry for each output: a layer, or None for an output that has no part in the loss.
static std::vector<Object> chosenLosses(Specialization &run, const Settings &settings,
                                        ArrayRef<Tensor> outputs, ArrayRef<Argument> inputs) {
  Evaluator &evaluator = run.evaluator;
  std::vector<Object> losses;
  if (settings.loss) {
    Object given = evaluator.evaluate(*settings.loss);
    const Sequence *list = given.shared<Sequence>();
    if (list && list->items.size() != outputs.size())
      throw Failure{.id = Diag::InvalidSetting,
                    .message = fmt::format("`loss` lists {}, but the model has {}",
                                           counted(std::ssize(list->items), "loss", "losses"),
                                           counted(std::ssize(outputs), "output")),
                    .range = settings.loss->range};
    for (auto [index, output] : llvm::enumerate(outputs))
      losses.push_back(list ? list->items[index] : isInexact(output.dtype()) ? given : Object());
    return losses;
  }
  auto isScalar = [](const Tensor &output) {
    return output.rank() == 0 && isInexact(output.dtype());
  };
  bool hasOwnLoss = llvm::any_of(outputs, isScalar);
  for (const Tensor &output : outputs) {
    if (hasOwnLoss || !isInexact(output.dtype())) {
      losses.emplace_back(isScalar(output) ? Object(Ellipsis()) : Object());
      continue;
    }
    if (settings.effectiveTrainer() != Trainer::None && output.rank() == 3 &&
        tokensAmong(inputs, output.size(1))) {
      losses.emplace_back(Registry::get().findLayer("CausalLMLoss"));
      losses.resize(outputs.size());
      break;
    }
    if (output.rank() != 2)
      evaluator.reporter.report(
          Diag::AssumedLoss, run.module.outputRange,
          fmt::format("no `loss` is set, so `MSELoss()` is assumed for the output {}",
                      output.str()));
    losses.emplace_back(
        Registry::get().findLayer(output.rank() == 2 ? "CrossEntropyLoss" : "MSELoss"));
  }
  return losses;
}

Tensor applyLoss(Specialization &run, const Settings &settings, Object result,
                 ArrayRef<Argument> inputs) {
  LayerTree &layers = run.evaluator.layers;
  if (result.hasUnknown())
    throw UnknownValue();
  SmallVector<Tensor> outputs;
  std::exchange(result, {}).forEachLeaf([&](const Object &leaf) {
    if (leaf.is<Tensor>())
      outputs.push_back(leaf.tensor(""));
  });
  SourceRange range = run.module.outputRange;
  Tensor total;
  for (auto [index, chosen] : llvm::enumerate(chosenLosses(run, settings, outputs, inputs))) {
    if (chosen.is<Unknown>())
      throw UnknownValue();
    if (chosen.is<None>())
      continue;
    Tensor value = outputs[index];
    AppliedLoss &applied = run.losses.emplace_back(AppliedLoss{index});
    if (!chosen.is<Ellipsis>()) {
      Instance *loss = chosen.is<const LayerKind *>()
                           ? &layers.make(**chosen.get<const LayerKind *>(), {})
                           : chosen.instance();
      if (!loss || (loss->kind && !loss->typeName().ends_with("Loss")))
        throw Failure{.id = Diag::InvalidSetting,
                      .message =
                          fmt::format("`loss` must be a loss layer such as `MSELoss()`, not {}",
                                      chosen.describe()),
                      .range = settings.loss->range};
      loss->isDetached = true;
      loss->name = "loss";
      loss->training = true;
      applied.layer = loss;
      if (value.rank() == 0 &&
          llvm::is_contained({"CausalLMLoss", "CrossEntropyLoss", "NLLLoss"}, loss->typeName()))
        throw Failure{.id = Diag::InvalidSetting,
                      .message =
                          fmt::format("the model outputs a scalar, which is its own loss, so "
                                      "`{}` does not apply",
                                      loss->typeName()),
                      .hint = "leave `loss` out, and train with `--mode train`",
                      .range = settings.loss->range};
      bool usesInput = loss->typeName() == "CausalLMLoss" && !inputs.empty();
      Object target = usesInput ? inputs.front().value : makeTarget(*loss, value, settings);
      if (!usesInput)
        applied.target = target.tensor("")->value;
      value = layers.applyAt(*loss, {{value}, {target}}, range).tensor("the result of a loss");
    }
    if (value.rank() != 0)
      fail(Diag::InvalidSetting, "the backward pass starts from a scalar, but the loss gives {}",
           value.str());
    total = total ? total + value : value;
  }
  if (!total.requiresGrad() && run.evaluator.builder.modes.gradEnabled)
    fail(Diag::ConstantLoss, "the loss does not depend on any trainable parameter");
  return total;
}

} // namespace willfit
