// The instances that a model makes: their names, their weights, and their calls.
#pragma once

#include "Adapt/Adaptation.h"
#include "Eval/Reporter.h"
#include "Scenario/Settings.h"

namespace willfit {

class BlockCopier;
class FusedCalls;

class LayerTree : public LayerHost {
public:
  /// Runs a model's body on its bound inputs.
  using RunModel = std::function<Object(Instance &, Arguments &)>;

  LayerTree(Builder &builder, Reporter &reporter, const Settings &settings, RunModel runModel);

  /// The weights, by their order of creation, that the scenario freezes, and that it upcasts.
  std::vector<bool> frozen;
  std::vector<bool> upcast;
  /// Null if neither `lora` nor `quantize` is set, and in the run that they are planned from.
  const Adaptation *adaptation = nullptr;
  /// Null if every block is evaluated.
  BlockCopier *copier = nullptr;
  /// The layer table describes one call of the root, so those of the others are left out of it.
  bool isUnlisted = false;
  /// As peft's `disable_adapter`, and TRL's `disable_dropout`.
  bool skipsAdapters = false;
  bool skipsDropout = false;
  /// transformers' `logits_to_keep`: the head is given only this many last positions.
  std::optional<Size> keptLogits;
  /// Null unless `kernels` is set, and in the run that it is planned from.
  FusedCalls *fused = nullptr;

  // LayerTree.cpp
  /// The instance that `type` makes at this site of `maker`; the same one if it is made again.
  Instance &construct(const Object &type, ArrayRef<Argument> hyperparameters, Instance *maker,
                      const Site &site);
  Instance &make(const LayerKind &kind, ArrayRef<Argument> hyperparameters) override;
  void place(Instance &layer, Instance &parent, std::string name) override;
  void addCopy(Instance &parent, StringRef name, Instance &original) override;
  /// Names what a `layer` statement binds.
  void bindName(Instance &owner, StringRef name, const Site &site, const Object &value);
  Tensor addWeight(Instance &owner, StringRef name, TensorType type, Role role) override;
  Tensor declareWeight(Instance &owner, StringRef name, const Site &site, const TensorType &type,
                       Role role);
  void setRoot(Instance &layer);
  /// Finds the weights of layers never called, warns of them, and writes the tree to the module.
  void finish(bool warnsOfUnused);
  const Signature &inputsOf(const Function &model) { return signaturesOf(model).inputs; }
  /// Invalid if the tensor is no weight.
  WeightId idOf(const Tensor &tensor) const { return weightIds.lookup(tensor.operator->()); }
  /// `requires_grad_` on a weight. What the scenario has frozen stays so.
  void setTrainable(const Tensor &weight, bool isWanted);
  bool hasAdapter(const Instance &layer) const {
    return adaptation && adaptation->hasAdapter(layer);
  }
  const std::deque<Instance> &all() const { return instances; }

  // LayerCalls.cpp
  Object apply(Instance &layer, ArrayRef<Argument> inputs) override;
  Object applyAt(Instance &layer, ArrayRef<Argument> inputs, SourceRange range);
  void declare(Instance &layer) override;

private:
  struct Signatures {
    Signature hyperparameters;
    Signature inputs;
  };

  const Signatures &signaturesOf(const Function &model);
  Instance &create(const Object &type, Arguments hyperparameters);
  void adoptArguments(Instance &layer);
  void adoptStages(Instance &sequential);
  void ensurePlaced(Instance &layer);
  std::string uniqueName(Instance &owner, StringRef base, const Site &site, bool isGenerated);
  void nameAll(Instance &owner, const std::string &name, const Object &value);
  void writeLayer(const Instance &layer, bool isUnused);

  // Adapters.cpp
  Instance &ownerOf(const Weight &weight);
  /// Undefined unless some rows of the layer's weight are trained.
  Tensor withTrainedTokens(Instance &layer);
  void retie(Instance &layer);
  void trackEmbedding(const Instance &layer, Tensor &result);
  void addIdleAdapters();
  Tensor withAdapter(Instance &owner, const Tensor &weight);
  void addAdapter(Instance &layer, const Tensor &input, Tensor &result);
  Instance &adapterPart(Instance &layer, StringRef name, Size in, Size out);
  Tensor decomposed(Instance &layer, Tensor input, const Tensor &result);

  void narrowToKeptLogits(const Instance &layer, Arguments &inputs);
  Object applyBuiltin(Instance &layer, Arguments &inputs, SourceRange range);
  Object applyModel(Instance &layer, Arguments &inputs, SourceRange range);
  bool checkWidth(Instance &layer, const InputWidth &width, Arguments &inputs, SourceRange range);
  Unknown propagateWidths(Instance &layer, const Arguments &inputs, SourceRange range);
  void reportWidth(const Instance &layer, StringRef parameter, Size actual, std::string found,
                   SourceRange range, StringRef hint = "");
  void warnOfChannelsLast(const Instance &layer, const Tensor &input, SourceRange range);
  void checkRecursion(const Instance &layer, const Arguments &inputs, SourceRange range);

  Builder &builder;
  Module &module;
  Reporter &reporter;
  const Settings &settings;
  RunModel runModel;
  std::map<const Function *, Signatures> signatures;
  std::deque<Instance> instances;
  llvm::DenseMap<const TensorState *, WeightId> weightIds;
  llvm::DenseSet<const TensorState *> keptFrozen;
  /// What LoRA adds to a weight, which peft holds until its layer's call returns.
  std::vector<std::pair<const Instance *, Tensor>> weightChanges;
  Instance *root = nullptr;
  /// Only the first layer to read channels can be reading the raw image.
  bool sawImageLayer = false;
  bool isFinishing = false;
};

/// The layer and all that are in it, each once.
void forEachLayer(Instance &layer, function_ref<void(Instance &)> visit);

/// What a model's parameter holds when its default is to be computed.
inline bool isDefaulted(const Object &value) { return value.is<Ellipsis>(); }

} // namespace willfit
