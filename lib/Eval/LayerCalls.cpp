// Calling a layer: inferring and checking its input sizes, and recording the call.
//
// A wrong input size is reported and then got past, since the layer's output is known regardless.
// That is how a second, independent mistake further down is found in the same run.
#include "Eval/LayerTree.h"

#include "Eval/Blocks/BlockCopier.h"
#include "Eval/FusedCalls.h"
#include "Ops/Networks/Multimodal.h"
#include "Ops/Networks/Packing.h"
#include "Ops/Operators.h"
#include "Support/Limits.h"
#include "Support/Steps.h"
#include "Syntax/Ast.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

static bool hasInferredSize(const Instance &layer) {
  return llvm::any_of(layer.kind->widths, [&](const InputWidth &width) {
    return layer.hyperparameters[width.parameter].is<Inferred>();
  });
}

void LayerTree::declare(Instance &layer) {
  if (copier && !isFinishing)
    copier->noteUse(layer);
  if (layer.isDeclared || layer.isBroken || (layer.kind && hasInferredSize(layer)))
    return;
  ensurePlaced(layer);
  if (layer.model) {
    llvm::SaveAndRestore mute(builder.isMuted, true);
    bool wasUsed = layer.isUsed;
    applyAt(layer, ArgumentList(layer.model->inputs.size(), {Unknown()}), layer.range);
    layer.isUsed = wasUsed;
    return;
  }
  layer.isDeclared = true;
  if (adaptation && adaptation->lora)
    retie(layer);
  if (!layer.kind->declare)
    return;
  llvm::SaveAndRestore at(builder.at.range, layer.range);
  layer.isBroken = reporter
                       .attempt(layer.range,
                                [&] {
                                  try {
                                    layer.kind->declare(layer);
                                  } catch (Failure &failure) {
                                    if (!failure.range)
                                      failure.range =
                                          layer.hyperparameters.rangeOf(failure.argument);
                                    throw;
                                  }
                                  return Object();
                                })
                       .is<Unknown>();
}

/// A width that is written as one integer, or as a tuple of one.
static std::optional<Size> statedWidth(const Object &value) {
  const Sequence *sequence = value.shared<Sequence>();
  const Size *size =
      (sequence && sequence->items.size() == 1 ? sequence->items.front() : value).get<Size>();
  return size ? std::optional(*size) : std::nullopt;
}

static int widthAxis(const Instance &layer) {
  return isChannelsLast(layer) ? -1 : layer.kind->channelAxis;
}

void LayerTree::reportWidth(const Instance &layer, StringRef parameter, Size actual,
                            std::string found, SourceRange range, StringRef hint) {
  SourceRange stated = layer.hyperparameters.rangeOf(parameter);
  bool isFixable = stated && !layer.inferredAt && hint.empty() && !actual.dependsOnBatch();
  if (isFixable)
    found += fmt::format("; `{}` should be {}", parameter, actual);
  Diag id = layer.kind->channelAxis == -1 ? Diag::ShapeMismatch : Diag::ChannelMismatch;
  reporter.report(id, range, std::move(found), [&](Diagnostic &error) {
    std::vector<FixIt> fixes;
    if (isFixable)
      fixes.push_back({stated, actual.isConstant() ? actual.str() : "_"});
    if (!hint.empty())
      error.note({}, hint.str());
    if (layer.inferredAt)
      error.note(layer.inferredAt,
                 fmt::format("`{}` was inferred from this earlier call", parameter));
    else if (range.contains(layer.range))
      error.fixIts = fixes;
    else
      error.note(stated ? stated : layer.range, fmt::format("`{}` is declared here", layer.path()),
                 fixes);
  });
}

void LayerTree::warnOfChannelsLast(const Instance &layer, const Tensor &input, SourceRange range) {
  constexpr int64_t MostColours = 4;
  const Shape &shape = input.shape();
  if (widthAxis(layer) == -1 || shape.size() != 4 || shape[3].value() > MostColours ||
      shape[3].value() == 2 || shape[1].value() <= MostColours || shape[2].value() <= MostColours ||
      sawImageLayer)
    return;
  for (ValueId resident : module.forward.residents) {
    const Storage &storage = module.forward.storageOf(resident);
    if (storage.role != Role::Input || !identical(module.forward.typeOf(resident).shape, shape))
      continue;
    reporter.report(
        Diag::ChannelsLast, storage.range,
        fmt::format("the input `{}` looks channels-last, with {} colours on its last axis",
                    storage.name, shape[3]),
        [&](Diagnostic &warning) {
          warning.note(range, fmt::format("`{}` takes the {} on axis 1 for channels; write the "
                                          "type as `{}`, or pass `data_format=\"channels_last\"`",
                                          layer.typeName(), shape[1],
                                          formatShape({shape[0], shape[3], shape[1], shape[2]})));
        });
    return;
  }
}

/// Infers the width, or checks it. On a mismatch, puts an input of the stated width in its place.
bool LayerTree::checkWidth(Instance &layer, const InputWidth &width, Arguments &inputs,
                           SourceRange range) {
  const Tensor &input = tensorOrPackedData(inputs, inputs.signature->parameters[width.input].name);
  Arguments &own = layer.hyperparameters;
  int axis = input.axis(widthAxis(layer));
  Size actual = input.size(axis);
  if (own[width.parameter].is<Inferred>()) {
    own.set(width.parameter, actual);
    layer.inferredAt = range;
    return true;
  }
  // Attention's keys and values are as wide as its queries unless they say otherwise.
  StringRef parameter =
      own.has(width.parameter) ? width.parameter : layer.kind->widths.front().parameter;
  std::optional<Size> stated = statedWidth(own[parameter]);
  if (!stated || builder.agree(*stated, actual))
    return true;

  Shape expected = input.shape();
  expected[axis] = *stated;
  Shape recovered = expected;
  StringRef hint;
  if (axis == input.rank() - 1 && input.rank() > 2 &&
      product(ArrayRef(input.shape()).drop_front()) == *stated) {
    hint = "the axes after the first hold just that many; flatten them with `Flatten()`";
    recovered = {input.size(0), *stated};
  } else if (axis != input.rank() - 1 && input.size(-1) == *stated) {
    hint = "its last axis has that size, so it may be channels-last; PyTorch's layers read "
           "channels first";
    recovered.clear();
  }
  if (!input->isDoubtful)
    reportWidth(layer, parameter, actual,
                fmt::format("`{}` expects `{}`, but gets {}, which has {} {} on axis {}",
                            layer.typeName(), formatShape(expected), input.str(), actual,
                            layer.kind->channelAxis == -1 ? "features" : "channels", axis),
                range, hint);
  if (recovered.empty())
    throw UnknownValue();
  inputs.values[width.input] = ops::fresh(builder, "recovered", {input.dtype(), recovered});
  return false;
}

/// With an unknown input, one layer's stated output can still be held against the next one's input.
Unknown LayerTree::propagateWidths(Instance &layer, const Arguments &inputs, SourceRange range) {
  const LayerKind &kind = *layer.kind;
  const Unknown *given = inputs.values.front().get<Unknown>();
  if (!given || layer.hyperparameters.hasUnknown() || isChannelsLast(layer))
    return {};
  auto width = kind.channelAxis == -1 ? &Unknown::features : &Unknown::channels;
  if (std::optional<int64_t> actual = given->*width; actual && !kind.widths.empty()) {
    StringRef parameter = kind.widths.front().parameter;
    std::optional<Size> stated = statedWidth(layer.hyperparameters[parameter]);
    if (stated && *stated != *actual) {
      reportWidth(layer, parameter, *actual,
                  fmt::format("`{}` expects {} {}, but the layer before it gives {}",
                              layer.typeName(), *stated,
                              kind.channelAxis == -1 ? "features" : "channels", *actual),
                  range);
      if (kind.outputWidth.empty())
        return {};
    }
  }
  Unknown result = kind.keepsShape      ? *given
                   : kind.keepsChannels ? Unknown{{}, given->channels}
                                        : Unknown();
  if (std::optional<Size> produced = kind.outputWidth.empty()
                                         ? std::nullopt
                                         : statedWidth(layer.hyperparameters[kind.outputWidth]))
    result.*width = produced->value();
  return result;
}

void LayerTree::narrowToKeptLogits(const Instance &layer, Arguments &inputs) {
  const Tensor *hidden = inputs.values.empty() ? nullptr : inputs.values.front().get<Tensor>();
  if (hidden && hidden->rank() == 3 && (layer.name == "lm_head" || layer.name == "embed_out"))
    inputs.values.front() = ops::narrow(*hidden, 1, std::min(*keptLogits, hidden->size(1)));
}

Object LayerTree::applyBuiltin(Instance &layer, Arguments &inputs, SourceRange range) {
  const LayerKind &kind = *layer.kind;
  if (layer.typeName() == "Sequential")
    return runLayer(layer, inputs);
  if (layer.hyperparameters.hasUnknown())
    return Unknown();
  if (inputs.hasUnknown()) {
    declare(layer);
    return propagateWidths(layer, inputs, range);
  }
  if (kind.ranks.second > 0)
    ops::requireRank(tensorOrPackedData(inputs, inputs.signature->parameters[0].name),
                     kind.ranks.first, kind.ranks.second, fmt::format("`{}`", kind.name()));
  if (kind.channelAxis != -1) {
    warnOfChannelsLast(layer, inputs.input(), range);
    sawImageLayer = true;
  }
  bool fits = true;
  for (const InputWidth &width : kind.widths)
    fits = fits && checkWidth(layer, width, inputs, range);
  declare(layer);
  if (layer.isBroken || (!fits && kind.widths.size() > 1))
    return Unknown();
  if (Tensor table = withTrainedTokens(layer)) {
    llvm::SaveAndRestore weights(layer.weights);
    for (auto &[name, weight] : layer.weights)
      weight = name == "weight" ? table : weight;
    return runLayer(layer, inputs);
  }
  const QuantizeSettings *format =
      adaptation && layer.typeName() == "Linear" ? adaptation->formatOf(layer) : nullptr;
  Object result =
      format ? quantizedLinear(layer, inputs.input(), *format) : runLayer(layer, inputs);
  // After a mismatch, nothing says whether the layer or its input had the right width.
  if (const Tensor *output = result.get<Tensor>(); output && (!fits || !kind.outputWidth.empty()))
    (*output)->isDoubtful = !fits && kind.outputWidth.empty();
  return result;
}

static bool looksAlike(const Arguments &a, const Arguments &b) {
  return std::ranges::equal(a.values, b.values, [](const Object &x, const Object &y) {
    // A long or nested value is shown cut short, and so says nothing certain.
    std::string text = x.repr();
    return text == y.repr() && !StringRef(text).contains("...)") &&
           !StringRef(text).contains("...]");
  });
}

void LayerTree::checkRecursion(const Instance &layer, const Arguments &inputs, SourceRange range) {
  ArrayRef<Reporter::ActiveCall> stack = ArrayRef(reporter.stack).drop_back();
  bool isTooDeep = stack.size() >= limits::InstantiationDepth;
  for (size_t index = stack.size(); index-- > 0;) {
    const Reporter::ActiveCall &outer = stack[index];
    if (outer.layer->model != layer.model)
      continue;
    if (reporter.speculation > 0)
      throw UnknownValue();
    if (!isTooDeep && !(looksAlike(outer.layer->hyperparameters, layer.hyperparameters) &&
                        looksAlike(*outer.inputs, inputs)))
      continue;
    reporter.report(Diag::RecursiveModel, range,
                    fmt::format("`{}` calls itself without end", layer.typeName()),
                    [&](Diagnostic &error) {
                      for (const Reporter::ActiveCall &between :
                           llvm::reverse(stack.drop_front(index + 1).take_front(8)))
                        error.note(between.range, fmt::format("through `{}`, called from here",
                                                              between.layer->typeName()));
                    });
  }
}

Object LayerTree::applyModel(Instance &layer, Arguments &inputs, SourceRange range) {
  reporter.stack.back().inputs = &inputs;
  checkRecursion(layer, inputs, range);
  bool isFirstCall = !layer.isDeclared;
  // Under a condition that cannot be decided, a model makes no real weights.
  layer.isDeclared |= reporter.speculation == 0 || layer.isSpeculative;
  for (auto [formal, value, at] : llvm::zip(layer.model->inputs, inputs.values, inputs.ranges)) {
    const ast::Expr *type = formal.typeSyntax;
    const Tensor *tensor = value.get<Tensor>();
    if (!type || !tensor || tensor->shape().size() == type->operands.size() ||
        llvm::any_of(type->operands,
                     [](const ast::Expr *size) { return size->is(ast::ExprKind::Star); }))
      continue;
    reporter.report(Diag::RankMismatch, range,
                    fmt::format("the input `{}` of `{}` has rank {}, but {} has rank {}",
                                formal.name, layer.typeName(), type->operands.size(), tensor->str(),
                                tensor->rank()),
                    [&](Diagnostic &error) { error.note(type->range, "declared here"); });
    value = Unknown();
  }
  if (copier)
    return copier->call(layer, inputs, isFirstCall, [&] { return runModel(layer, inputs); });
  return runModel(layer, inputs);
}

static void collectValues(const Object &object, llvm::SmallVectorImpl<ValueId> &values) {
  object.forEachLeaf([&](const Object &leaf) {
    if (const Tensor *tensor = leaf.get<Tensor>())
      values.push_back((*tensor)->value);
  });
}

Object LayerTree::applyAt(Instance &layer, ArrayRef<Argument> given, SourceRange range) {
  StepBudget::spend(steps::LayerCall);
  if (copier)
    copier->noteCall(layer);
  ensurePlaced(layer);
  layer.isUsed = true;
  if (layer.isBroken)
    return Unknown();
  if (Tensor substitute = builder.isMuted ? Tensor() : takeSubstitute(layer))
    return substitute;
  llvm::SaveAndRestore at(builder.at.range, range);
  llvm::SaveAndRestore caller(builder.at.call);
  CallId call;
  if (!builder.isMuted && !layer.isSpeculative) {
    call = builder.at.call = &layer == root && !isUnlisted
                                 ? RootCall
                                 : module.calls.add({layer.id, caller.get(), range});
    if (!isUnlisted)
      module.layers[layer.id].calls.push_back(call);
    module.calls[call].begin = module.forward.operations.size();
  }
  Object result = reporter.attempt(range, [&]() -> Object {
    for (const Argument &argument : call ? given : ArrayRef<Argument>())
      collectValues(argument.value, module.calls[call].inputs);
    if (reporter.stack.size() > limits::InstantiationDepth)
      fail(Diag::LimitExceeded, "layers nest more than {} deep", limits::InstantiationDepth);
    // A model with a broken line may have lost an `input`.
    if (layer.model && layer.model->hasSyntaxErrors && given.size() > layer.model->inputs.size())
      given = given.take_front(layer.model->inputs.size());
    Arguments inputs(layer.kind ? layer.kind->callSignature : inputsOf(*layer.model), given,
                     builder);
    reporter.stack.push_back({&layer, range});
    llvm::scope_exit leave([&] { reporter.stack.pop_back(); });
    if (keptLogits)
      narrowToKeptLogits(layer, inputs);
    if (skipsDropout && layer.kind && layer.typeName() == "Dropout")
      layer.training = false;
    auto runPlain = [&](Arguments &bound) {
      Object output =
          layer.kind ? applyBuiltin(layer, bound, range) : applyModel(layer, bound, range);
      llvm::erase_if(weightChanges, [&](const auto &change) { return change.first == &layer; });
      if (settings.isCheckpointing() && output.is<Tensor>())
        trackEmbedding(layer, *output.get<Tensor>());
      if (!skipsAdapters && output.is<Tensor>() && hasAdapter(layer))
        addAdapter(layer, bound.input(), *output.get<Tensor>());
      return output;
    };
    Object output = fused ? fused->call(layer, inputs, runPlain) : runPlain(inputs);
    if (call)
      collectValues(output, module.calls[call].outputs);
    return output;
  });
  if (call)
    module.calls[call].end = module.forward.operations.size();
  return result;
}

/// A stage of a Sequential is blamed where it was written; a built-in layer's part, at that layer.
Object LayerTree::apply(Instance &layer, ArrayRef<Argument> inputs) {
  bool isStage = !reporter.stack.empty() && reporter.stack.back().layer->typeName() == "Sequential";
  Object result = applyAt(layer, inputs, isStage ? layer.range : builder.at.range);
  if (isStage)
    reporter.observe(layer.range, result);
  return result;
}

} // namespace willfit
