// One layer or sub-model with its weights: PyTorch's `nn.Module`.
#pragma once

#include "Ops/Core/Registry.h"

namespace willfit {

/// What a built-in layer needs from the pass that is running it.
class LayerHost {
public:
  virtual ~LayerHost() = default;
  virtual Object apply(Instance &layer, ArrayRef<Argument> inputs) = 0;
  virtual Instance &make(const LayerKind &kind, ArrayRef<Argument> hyperparameters) = 0;
  virtual void place(Instance &layer, Instance &parent, std::string name) = 0;
  /// Adds a child like `original`, with weights of its own.
  virtual void addCopy(Instance &parent, StringRef name, Instance &original) = 0;
  virtual Tensor addWeight(Instance &owner, StringRef name, TensorType type, Role role) = 0;
  /// Has the layer make its weights, if it has not yet.
  virtual void declare(Instance &layer) = 0;
};

/// A place in a model, and the iteration of each loop around it.
using Site = std::pair<uint32_t, SmallVector<uint32_t, 2>>;

struct Instance {
  Instance(LayerHost &host, Arguments hyperparameters)
      : host(host), hyperparameters(std::move(hyperparameters)) {}

  LayerHost &host;
  /// One of these two is set.
  const LayerKind *kind = nullptr;
  const Function *model = nullptr;
  Arguments hyperparameters;
  SourceRange range;

  /// The instance whose body made it, and where.
  Instance *maker = nullptr;
  Site site;
  /// Set once it has a place in the tree of layers.
  Instance *parent = nullptr;
  std::string name;
  LayerId id;

  std::vector<Instance *> children;
  /// Layers that it was given, but that belong to another.
  std::vector<Instance *> borrowed;
  SmallVector<std::pair<StringRef, Tensor>, 2> weights;
  /// What its body has made, so that a second call finds the same.
  std::map<Site, Object> made;
  /// What `layer`, `param` and `buffer` have named.
  llvm::StringMap<Object> members;
  /// The name that each place in its body took, and how often each name has been asked for.
  std::map<std::pair<uint32_t, std::string>, std::string> siteNames;
  llvm::StringMap<unsigned> nameCounts;

  /// Set by `.eval()`, `.to()` and `.requires_grad_()`; otherwise the parent's holds.
  std::optional<bool> training;
  std::optional<DType> dtype;
  std::optional<bool> requiresGrad;

  bool isDeclared = false;
  /// Its hyperparameters are wrong, which has been reported.
  bool isBroken = false;
  bool isUsed = false;
  bool isNeverCalled = false;
  /// It was passed to another layer, which is now its `maker`.
  bool isAdopted = false;
  /// It is no part of the model: a loss.
  bool isDetached = false;
  /// How deeply layers nest in its hyperparameters.
  size_t height = 0;
  /// It is only the pattern that a stack copies.
  bool isPattern = false;
  /// Where the call that settled its inferred sizes was.
  SourceRange inferredAt;
  /// Made under a condition that could not be decided, so it may not exist.
  bool isSpeculative = false;
  /// It was given to a block that is a copy of another, and so never runs.
  bool isCopied = false;

  StringRef typeName() const { return hyperparameters.signature->name; }
  Builder &builder() const { return *hyperparameters.builder; }
  bool isTraining() const;
  /// Its names from the root down, joined by dots.
  std::string path() const;

  // For built-in layers.
  void parameter(StringRef weightName, ArrayRef<Size> shape);
  void buffer(StringRef weightName, ArrayRef<Size> shape, std::optional<DType> type = {});
  /// Undefined if there is none.
  Tensor weight(StringRef weightName) const;
  void addChild(StringRef childName, StringRef kindName, ArrayRef<Argument> arguments);
  Instance *findChild(StringRef childName) const;
  /// With its weights made.
  Instance &child(StringRef childName) const;
  Object operator()(ArrayRef<Argument> inputs) { return host.apply(*this, inputs); }
  Tensor operator()(const Tensor &input);
};

/// Runs a built-in layer on its bound inputs, in whichever data format it was given.
Object runLayer(Instance &layer, Arguments &inputs);

/// The parameter that lets a layer read channels on the last axis.
constexpr StringRef DataFormat = "data_format='channels_first'|'channels_last'";
bool isChannelsLast(const Instance &layer);

} // namespace willfit
