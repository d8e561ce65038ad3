#include "Eval/FusedCalls.h"

namespace willfit {

using FusedLoss = KernelSettings::Loss;

FusedCalls::FusedCalls(Builder &builder, const Fusion &fusion, const Adaptation *adaptation,
                       const Settings &settings)
    : builder(builder), fusion(fusion), adaptation(adaptation), settings(settings) {
  builder.replaceLoss = [this](const Tensor &logits) { return takeLoss(logits); };
}

/// The type of what the layer gives; nothing if that is no tensor.
static std::optional<TensorType> runMuted(Builder &builder, function_ref<Object()> run) {
  llvm::SaveAndRestore mute(builder.isMuted, true);
  Object result = run();
  return result.is<Tensor>() ? std::optional(result.tensor("").type()) : std::nullopt;
}

Object FusedCalls::call(Instance &layer, Arguments &inputs, RunPlain runPlain) {
  const Fusion::Match *match = builder.isMuted || inputs.hasUnknown() || layer.isDetached
                                   ? nullptr
                                   : fusion.find(layer.path());
  if (Tensor result = match ? replace(layer, *match, inputs, runPlain) : Tensor())
    return result;
  return runPlain(inputs);
}

Tensor FusedCalls::replace(Instance &layer, const Fusion::Match &match, Arguments &inputs,
                           RunPlain runPlain) {
  if (match.kind == FusedLayer::Head)
    return makesLogits() ? Tensor() : runHead(layer, inputs, runPlain);
  if (auto found = projected.find(&layer); found != projected.end() && found->second)
    return std::exchange(found->second, {});
  bool mayBeLoras = adaptation && adaptation->lora && !fusion.kernels.loraText.empty();
  // An adapter on a stack of experts changes its weights inside the body.
  bool hasAdaptedWeights =
      match.kind == FusedLayer::Experts && adaptation &&
      (adaptation->hasAdapter(layer, "gate_up_proj") || adaptation->hasAdapter(layer, "down_proj"));
  if ((!match.isLigers && !mayBeLoras) || hasAdaptedWeights ||
      !runMuted(builder, [&] { return runPlain(inputs); }))
    return {};
  // A layer has its weights and its adapter only once it has run.
  if (match.kind == FusedLayer::Qkv)
    for (StringRef name : QkvNames)
      if (Instance *each = layer.parent->findChild(name); each && !each->findChild("lora_A"))
        runMuted(builder, [&] { return (*each)({{inputs.values.front()}}); });
  if (SmallVector<Instance *, 3> layers = adaptedLayers(layer, match.kind); !layers.empty()) {
    Tensor result = runLora(layers, match.kind, inputs.input());
    return result ? result : std::exchange(projected[&layer], {});
  }
  return match.isLigers ? runLiger(layer, match, inputs) : Tensor();
}

Tensor FusedCalls::runLiger(Instance &layer, const Fusion::Match &match, const Arguments &inputs) {
  SmallVector<Tensor, 3> given;
  for (const Object &value : inputs.values)
    value.forEachLeaf([&](const Object &leaf) {
      if (leaf.is<Tensor>())
        given.push_back(leaf.tensor(""));
    });
  const Tensor &input = given.front();
  switch (match.kind) {
  case FusedLayer::RmsNorm:
    return fused::ligerRmsNorm(input, layer.weights.front().second, fusion.normsReuseGradients);
  case FusedLayer::LayerNorm:
    return fused::ligerLayerNorm(input, layer.weight("weight"), layer.weight("bias"));
  case FusedLayer::Rotation:
    return fused::ligerRotate(input, given[1], given[2]);
  case FusedLayer::Mlp: {
    Tensor gate = layer.child("gate_proj")(input);
    Tensor gated = fused::ligerGate(gate, layer.child("up_proj")(input));
    gate = {};
    return layer.child("down_proj")(gated);
  }
  case FusedLayer::JoinedMlp: {
    SmallVector<Tensor, 3> halves =
        ops::chunk(layer.child("gate_up_proj")(input), 2, input.rank() - 1);
    return layer.child("down_proj")(fused::ligerGate(halves.front(), halves.back()));
  }
  default:
    break;
  }
  Tensor gateUp = layer.weight("gate_up_proj");
  Tensor down = layer.weight("down_proj");
  if (!down || builder.storageOf(gateUp).isQuantized() ||
      (settings.parallel && settings.parallel->expert > 1))
    return {};
  builder.module.layers[layer.id].experts = match.experts;
  builder.module.layers[layer.id].chosenExperts = match.chosenExperts;
  return fused::ligerExperts(input, gateUp, down, given[2]);
}

static bool isPlainLora(const LoraSettings &lora) {
  return !lora.usesDora && !lora.hasAdapterBias && lora.bias == LoraSettings::Bias::None;
}

SmallVector<Instance *, 3> FusedCalls::adaptedLayers(Instance &layer, FusedLayer kind) const {
  const KernelSettings &kernels = fusion.kernels;
  const LoraSettings *lora = adaptation ? adaptation->lora : nullptr;
  SmallVector<Instance *, 3> layers;
  if (!lora || !isPlainLora(*lora))
    return layers;
  if (kind == FusedLayer::Mlp && kernels.loraMlp)
    for (StringRef name : MlpNames)
      layers.push_back(layer.findChild(name));
  else if (kind == FusedLayer::Qkv && kernels.loraQkv)
    for (StringRef name : QkvNames)
      layers.push_back(layer.parent->findChild(name));
  else if (kind == FusedLayer::AttentionOutput && kernels.loraOutput)
    layers.push_back(&layer);
  if (!llvm::all_of(layers, [&](Instance *each) {
        return each && adaptation->hasAdapter(*each) && each->findChild("lora_A");
      }))
    layers.clear();
  return layers;
}

/// The results of projections wait in `projected`.
Tensor FusedCalls::runLora(ArrayRef<Instance *> layers, FusedLayer kind, const Tensor &input) {
  hasRunLora = true;
  SmallVector<fused::Adapted, 3> adapted;
  for (Instance *each : layers)
    adapted.push_back({each->weight("weight"), each->child("lora_A").weight("weight"),
                       each->child("lora_B").weight("weight")});
  bool drops = layers.front()->isTraining() &&
               !(settings.objective && settings.objective->disablesDropout());
  Tensor dropped = ops::dropout(input, adaptation->lora->dropout, drops);
  if (dropped.is(input))
    dropped = {};
  if (kind == FusedLayer::Mlp)
    return fused::loraMlp(input, dropped, adapted);
  for (auto [each, result] : llvm::zip(layers, fused::loraProjections(input, dropped, adapted)))
    projected[each] = result;
  return {};
}

/// Outside training, Liger skips the logits only for a trainer that has applied it itself.
bool FusedCalls::makesLogits() const {
  Trainer trainer = settings.effectiveTrainer();
  bool isAsked = (trainer == Trainer::Transformers || trainer == Trainer::Trl) &&
                 !fusion.kernels.patchesClasses;
  return fusion.loss == FusedLoss::LigerFused && !builder.modes.gradEnabled && !isAsked;
}

Tensor FusedCalls::runHead(Instance &layer, Arguments &inputs, RunPlain runPlain) {
  std::optional<TensorType> type = runMuted(builder, [&] { return runPlain(inputs); });
  if (!type)
    return {};
  loss = headLoss(layer, inputs, runPlain);
  builder.module.omitsLogits = true;
  llvm::SaveAndRestore mute(builder.isMuted, true);
  Tensor logits = ops::fresh(builder, "logits", *type);
  logits->isOmitted = true;
  return logits;
}

Tensor FusedCalls::headLoss(Instance &layer, Arguments &inputs, RunPlain runPlain) {
  const KernelSettings &kernels = fusion.kernels;
  // The cross-entropies of the chunks are PyTorch's own.
  llvm::SaveAndRestore plain(builder.replaceLoss, decltype(builder.replaceLoss)());
  auto project = [&](const Tensor &rows) {
    Arguments part = inputs;
    part.values.front() = rows;
    return runPlain(part).tensor("the result of the head");
  };
  fused::Chunking chunking{kernels.chunks, settings.compiles() && settings.compile->coversLoss &&
                                               !settings.compile->layers.empty()};
  if (fusion.loss == FusedLoss::ChunkedHead)
    return fused::chunkedHeadLoss(inputs.input(), project, chunking, kernels.labelled);
  if (fusion.loss == FusedLoss::ChunkedLogits)
    return fused::chunkedLogitsLoss(inputs.input(), project, chunking);

  // The others read the head's weight, and never call it.
  fused::Head head{inputs.input(), layer.weight("weight"), layer.weight("bias"),
                   fusion.head.isScaled, fusion.head.isCapped};
  bool isAdapted = adaptation && adaptation->hasAdapter(layer);
  bool isTrls = fusion.loss == FusedLoss::ChunkedTokens;
  if (builder.storageOf(head.weight).isQuantized() || (isAdapted && isTrls))
    throw Failure{.id = Diag::InvalidSetting,
                  .message = fmt::format("`{}` reads the weight of `{}`, so that cannot {}",
                                         kernels.lossText, layer.path(),
                                         isAdapted && isTrls ? "have an adapter" : "be quantized"),
                  .hint = "`ChunkedLoss(8)` calls the layer instead",
                  .range = kernels.range};
  size_t begin = builder.graph.operations.size();
  Tensor total = isTrls ? fused::checkpointedChunksLoss(head, kernels.chunkTokens, kernels.labelled)
                 : fusion.loss == FusedLoss::LigerFused ? fused::ligerLinearCrossEntropy(head)
                                                        : fused::cutCrossEntropy(head);
  // Each counts the labelled tokens on the host, which breaks a compiled graph.
  if (!builder.isMuted)
    builder.module.compiledSpans.push_back({begin, builder.graph.operations.size(), false});
  return total;
}

Tensor FusedCalls::takeLoss(const Tensor &logits) {
  if (logits->isOmitted)
    return std::exchange(loss, {});
  bool isHeads = crossEntropies++ == fusion.head.loss;
  return isHeads && fusion.loss == FusedLoss::LigerOnLogits ? fused::ligerCrossEntropy(logits)
                                                            : Tensor();
}

void FusedCalls::explain(Diagnostics &diagnostics) const {
  const KernelSettings &kernels = fusion.kernels;
  for (const std::string &message : fusion.idle)
    diagnostics.report(Diag::NoEffect, kernels.range, message);
  if (!kernels.loraText.empty() && settings.lora && !isPlainLora(*settings.lora))
    builder.addDoubt(fmt::format(
        "`{}` with DoRA or trained biases is not modelled; peft's layers are", kernels.loraText));
  else if (!kernels.loraText.empty() && !hasRunLora)
    diagnostics.report(Diag::NoEffect, kernels.range,
                       fmt::format("`{}` has no effect: it needs adapters on a whole gated MLP, on "
                                   "all of `q_proj`, `k_proj` and `v_proj`, or on `o_proj`",
                                   kernels.loraText));
  if (settings.parallel && settings.parallel->tensor > 1 &&
      (hasRunLora || builder.module.omitsLogits))
    builder.addDoubt("how a fused kernel is split over `Tensor`'s GPUs is not followed");
  if (fusion.loss == FusedLoss::CutCrossEntropy &&
      !fused::runsCutCrossEntropy(builder.module.target))
    builder.addDoubt("`cut_cross_entropy` needs a card of compute capability 8.0 or later");
  bool skipsUnlabelled =
      fusion.loss == FusedLoss::ChunkedHead || fusion.loss == FusedLoss::ChunkedTokens;
  if (skipsUnlabelled && kernels.labelled < 1)
    builder.module.addCaveat(
        fmt::format("The loss is counted for a batch in which {:g}% of the tokens have a label.",
                    100 * kernels.labelled));
}

} // namespace willfit
