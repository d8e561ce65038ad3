// Layers are matched by their names and weights, as the libraries themselves patch by name.
#include "Adapt/Fusion.h"

#include "Adapt/LigerFamilies.h"
#include "Ops/Core/Derivative.h"

namespace willfit {

static const Operation *makerOf(const Graph &graph, ValueId value, size_t before) {
  for (const Operation &operation : llvm::reverse(ArrayRef(graph.operations).take_front(before)))
    if (llvm::is_contained(operation.results, value))
      return &operation;
  return nullptr;
}

/// Whether anything but the cross-entropy leads from the head's result to the loss, or writes what
/// follows from it into another tensor.
static bool hasOtherReaders(const Module &module, const Call &head,
                            std::pair<ValueId, size_t> scored) {
  const Graph &graph = module.forward;
  llvm::DenseSet<uint32_t> follows{head.outputs.front().index};
  auto isFollower = [&](ValueId value) { return value && follows.contains(value.index); };
  bool isPastLoss = false;
  for (size_t index = head.end; index < graph.operations.size(); ++index) {
    const Operation &operation = graph.operations[index];
    if (operation.results.empty() || llvm::none_of(operation.operands, isFollower))
      continue;
    if (index >= scored.second && !std::exchange(isPastLoss, true))
      continue;
    if (operation.effect == Effect::Overwrite && !isFollower(operation.operands.front()))
      return true;
    for (ValueId result : operation.results)
      follows.insert(result.index);
  }
  return isFollower(module.loss);
}

/// Walks back from the logits, through views and through arithmetic with numbers.
static std::optional<ScoredHead> headBefore(const Module &module, size_t loss) {
  const Graph &graph = module.forward;
  auto [value, end] = module.scoredLogits[loss];
  Size scored = graph.typeOf(value).numel();
  ScoredHead head{.loss = loss};
  int withNumbers = 0;
  while (const Operation *maker = makerOf(graph, value, end)) {
    const Call &call = module.calls[maker->call ? maker->call : RootCall];
    const Layer &layer = module.layers[call.layer];
    if (!layer.isModel && layer.type == "Linear" && llvm::is_contained(call.outputs, value)) {
      // A classifier scores one position of many.
      if (layer.calls.size() != 1 || graph.typeOf(value).rank() != 3 ||
          2 * scored < graph.typeOf(value).numel() ||
          hasOtherReaders(module, call, module.scoredLogits[loss]))
        break;
      head.layer = call.layer;
      // A cap divides and multiplies.
      head.isScaled = withNumbers > (head.isCapped ? 2 : 0);
      return head;
    }
    auto isData = [&](ValueId operand) { return operand && graph.typeOf(operand).rank() > 0; };
    if ((!maker->info.is(OpClass::View) && !maker->info.is(OpClass::Pointwise)) ||
        llvm::count_if(maker->operands, isData) != 1)
      break;
    withNumbers += maker->operands.size() > 1;
    head.isCapped |= maker->info.derivative && maker->info.derivative->saves.results != 0;
    value = *llvm::find_if(maker->operands, isData);
    end = maker - graph.operations.data();
  }
  return std::nullopt;
}

std::optional<ScoredHead> findScoredHead(const Module &module) {
  constexpr size_t MostTried = 4;
  for (size_t loss = 0; loss < std::min(module.scoredLogits.size(), MostTried); ++loss)
    if (std::optional<ScoredHead> head = headBefore(module, loss))
      return head;
  return std::nullopt;
}

namespace {

class LayerMatcher {
public:
  LayerMatcher(const Module &module, const Layer &layer) : module(module), layer(layer) {}

  std::optional<FusedLayer> kind() const {
    using enum FusedLayer;
    if (layer.calls.empty() || !layer.parent)
      return std::nullopt;
    if (!layer.isModel && layer.type == "Linear")
      return isAmongQkv()                ? std::optional(Qkv)
             : nameOf(layer) == "o_proj" ? std::optional(AttentionOutput)
                                         : std::nullopt;
    if (layer.type.ends_with("RMSNorm") && keepsShape(1) && hasWeights(1, 1))
      return RmsNorm;
    if (!layer.isModel && layer.type == "LayerNorm" && hasWeights(2, 1))
      return LayerNorm;
    if (layer.type.ends_with("Rotate") && keepsShape(3) && layer.weights.empty() &&
        module.forward.typeOf(call().inputs.front()).rank() == 4)
      return Rotation;
    if (layer.experts > 0 && keepsShape(3) && hasWeights(2, 3) &&
        module.weights[layer.weights.front()].name == "gate_up_proj")
      return Experts;
    if (keepsShape(1) && consistsOf(MlpNames))
      return Mlp;
    if (keepsShape(1) && consistsOf({"gate_up_proj", "down_proj"}))
      return JoinedMlp;
    return std::nullopt;
  }

private:
  static StringRef nameOf(const Layer &each) {
    StringRef path = each.path;
    return path.substr(path.rfind('.') + 1);
  }
  const Call &call() const { return module.calls[layer.calls.front()]; }

  /// It takes this many tensors, gives one of the first's shape, and writes to none of them.
  bool keepsShape(size_t inputs) const {
    const Graph &graph = module.forward;
    return llvm::all_of(layer.calls, [&](CallId id) {
      const Call &each = module.calls[id];
      auto writes = [&](const Operation &operation) {
        return operation.effect == Effect::Overwrite &&
               llvm::any_of(each.inputs, [&](ValueId input) {
                 return graph.values[input].storage == graph.values[operation.operands[0]].storage;
               });
      };
      return each.inputs.size() == inputs && each.outputs.size() == 1 &&
             graph.typeOf(each.inputs[0]).rank() > 1 &&
             graph.typeOf(each.inputs[0]).shape == graph.typeOf(each.outputs[0]).shape &&
             llvm::none_of(ArrayRef(graph.operations).slice(each.begin, each.end - each.begin),
                           writes);
    });
  }

  bool hasWeights(size_t count, int rank) const {
    return layer.weights.size() == count && llvm::all_of(layer.weights, [&](WeightId id) {
             return module.forward.typeOf(module.weights[id].value).rank() == rank;
           });
  }

  const Layer *findLinear(const Layer &parent, StringRef name) const {
    for (LayerId id : parent.children)
      if (const Layer &child = module.layers[id]; nameOf(child) == name && !child.isModel &&
                                                  child.type == "Linear" &&
                                                  child.calls.size() == parent.calls.size())
        return &child;
    return nullptr;
  }

  /// Those dense layers have all its weights.
  bool consistsOf(ArrayRef<StringRef> names) const {
    auto isPlain = [&](LayerId id) {
      return llvm::is_contained(names, nameOf(module.layers[id])) ||
             module.weightsUnder(id).empty();
    };
    return layer.weights.empty() &&
           llvm::all_of(names, [&](StringRef name) { return findLinear(layer, name); }) &&
           llvm::all_of(layer.children, isPlain);
  }

  bool isAmongQkv() const {
    return llvm::is_contained(QkvNames, nameOf(layer)) &&
           llvm::all_of(QkvNames, [&](StringRef name) {
             const Layer *sibling = findLinear(module.layers[layer.parent], name);
             return sibling && sibling->calls.size() == 1 &&
                    module.calls[sibling->calls.front()].inputs == call().inputs;
           });
  }

  const Module &module;
  const Layer &layer;
};

/// Of a tower for images, Liger reaches little but the layer norms.
bool isLigers(FusedLayer kind, StringRef path, const KernelSettings &kernels, unsigned patches) {
  auto has = [&](unsigned wanted) { return (patches & wanted) != 0; };
  if (kind == FusedLayer::LayerNorm)
    return kernels.layerNorm && has(patch::LayerNorm);
  if (path.contains("vision") || path.contains("visual"))
    return false;
  switch (kind) {
  case FusedLayer::RmsNorm:
    return kernels.rmsNorm && has(patch::RmsNorm) &&
           (!path.contains("attn.") || kernels.patchesClasses || has(patch::AttentionNorms));
  case FusedLayer::Rotation:
    return kernels.rope && has(patch::Rope);
  case FusedLayer::Mlp:
  case FusedLayer::JoinedMlp:
    return kernels.glu && has(patch::Glu);
  case FusedLayer::Experts:
    return kernels.glu && has(patch::Experts);
  default:
    return false;
  }
}

} // namespace

Fusion::Fusion(const Module &plain, const SourceFile &rootFile, const Settings &settings)
    : kernels(*settings.kernels) {
  StringRef family = transformersFamily(plain, rootFile);
  unsigned patches = ligerPatches(family);
  normsReuseGradients = (patches & patch::NormsApart) == 0;
  bool hasLigerLayers = false;
  for (const Layer &layer : plain.layers)
    if (std::optional<FusedLayer> kind = LayerMatcher(plain, layer).kind()) {
      Match &match = matches[layer.path] = {*kind, isLigers(*kind, layer.path, kernels, patches),
                                            layer.experts, layer.chosenExperts};
      hasLigerLayers |= match.isLigers;
    }
  bool hasLigerLoss = !kernels.ligerText.empty() && kernels.lossText == kernels.ligerText;
  if (!kernels.ligerText.empty() && patches == 0)
    idle.push_back(fmt::format("`{}` has no effect: Liger does not patch {} models",
                               kernels.ligerText, family));
  else if (!kernels.ligerText.empty() && !hasLigerLayers && !hasLigerLoss)
    idle.push_back(
        fmt::format("`{}` has no effect: it replaces no layer of this model", kernels.ligerText));
  if (kernels.loss == KernelSettings::Loss::Plain || (hasLigerLoss && patches == 0))
    return;
  if (settings.objective && settings.objective->kind != ObjectiveSettings::Kind::Sft) {
    // Liger has other losses for these, which the trainer's pass speaks of.
    if (!hasLigerLoss)
      idle.push_back(fmt::format("`{}` has no effect: `{}` needs the logits", kernels.lossText,
                                 settings.objective->name()));
    return;
  }
  planLoss(plain, family, patches);
  if (loss == KernelSettings::Loss::Plain)
    idle.push_back(fmt::format("`{}` has no effect{}: it needs a `Linear` head on a batch of "
                               "sequences, whose logits go to `CausalLMLoss` or a cross-entropy",
                               kernels.lossText,
                               hasLigerLoss && hasLigerLayers ? " on the loss" : ""));
}

void Fusion::planLoss(const Module &plain, StringRef family, unsigned patches) {
  using enum KernelSettings::Loss;
  std::optional<ScoredHead> found = findScoredHead(plain);
  // In transformers, the libraries replace the `forward` of a class that generates text.
  StringRef type = plain.layers[RootLayer].type;
  if (!found || (!family.empty() && type.contains("For") && !type.ends_with("CausalLM") &&
                 !type.ends_with("Generation")))
    return;
  head = *found;
  loss = kernels.loss == LigerFused && (patches & patch::Head) == 0 ? LigerOnLogits : kernels.loss;
  if (loss != LigerOnLogits)
    matches[plain.layers[head.layer].path] = {FusedLayer::Head};
}

const Fusion::Match *Fusion::find(StringRef path) const {
  auto found = matches.find(path);
  return found == matches.end() ? nullptr : &found->second;
}

void Fusion::addTo(BlockDigests &digests) const {
  for (const auto &[path, match] : matches)
    digests.add(path,
                llvm::hash_combine(match.kind, match.isLigers, match.experts, match.chosenExperts));
}

} // namespace willfit
