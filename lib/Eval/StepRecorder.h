// Writes the program of a `step` while its body is evaluated: the tensor operations go to the typed
// IR as a model's do, and each effect is recorded between two runs of them.
#pragma once

#include "Eval/Histories.h"
#include "Eval/LayerTree.h"
#include "IR/StepProgram.h"

namespace willfit {

class StepRecorder {
public:
  StepRecorder(Builder &builder, LayerTree &layers, const Settings &settings);

  /// Whole once `finish` has run.
  StepProgram program;

  // StepRecorder.cpp
  void beginLoop();
  void iterate(SourceRange loop, function_ref<void()> body);
  void endLoop();
  /// The `autocast` setting stands for a scope around each stretch between two effects.
  void leaveAutocast();
  /// `requires_grad_` on any tensor.
  void setRequiresGrad(const Tensor &tensor, bool isWanted);
  /// Counts a tensor that the step's own body has just made from nothing as an input.
  void noteData(const Tensor &tensor);
  void noteAssignment(StringRef variable, const Object &value);
  /// After the layers have been written to the module.
  void finish();
  /// Each distinct one, as it could be written less its parameters.
  std::vector<std::string> describeOptimizers() const;

  // StepCalls.cpp
  /// Nothing if the call means the same in a step as anywhere else.
  std::optional<Object> call(const Builtin &function, ArrayRef<Argument> arguments, bool isOwnBody);
  /// Those that a layer, an optimizer or an average has in a step.
  ArrayRef<StringRef> methodsOf(const Object &self) const;
  Object callMethod(const Object &self, StringRef name, ArrayRef<Argument> arguments);
  /// Fails if the value is a `parameters()` that is known to lack some.
  void requireWhole(const Object &value) const;
  /// False if this is no attribute of a tensor.
  bool setAttribute(const Tensor &tensor, StringRef name, const Object &value);

private:
  /// An optimizer or an average. An optimizer has a number for each group of parameters.
  struct Updater : Record {
    Object parameters;
    SmallVector<size_t, 1> numbers = {};
  };

  /// A layer's `parameters()`, which cannot list those that its first call has yet to make.
  struct Listing {
    std::shared_ptr<Sequence> list;
    Instance *layer;
    bool lacksSizes;
    bool standsForLayer = false;
  };

  // StepRecorder.cpp
  /// `define` makes the effect's results, by operations that are never run.
  void record(function_ref<decltype(effect::Written::action)()> define, StringRef during = {});
  void flush();
  void markPhase(StringRef name);
  void noteBackward(ArrayRef<ValueId> roots, ArrayRef<ValueId> inputs);
  void forgetGradients(const Object &parameters);
  std::shared_ptr<Updater> makeUpdater(const Arguments &arguments, const Object &parameters);
  const Updater *asUpdater(const Object &value) const;

  // StepCalls.cpp
  effect::Parameters parametersIn(const Object &given);
  effect::Differentiate differentiation(const Arguments &a, StringRef roots, StringRef seeds);
  Object backward(const Arguments &a);
  Object grad(const Arguments &a);
  Object readGradient(const Tensor &leaf);
  Object clip(const Arguments &a);
  Object makeAverage(const Arguments &a);
  Object makeOptimizer(const Builtin &kind, ArrayRef<Argument> arguments);
  Object listParameters(Instance &layer);

  Builder &builder;
  LayerTree &layers;
  const Settings &settings;
  Histories histories;
  /// The operations that the program runs so far.
  size_t flushed = 0;
  size_t loopDepth = 0;
  /// The phase of the operations between effects.
  StringRef restingPhase = phase::Forward;
  bool hasLooped = false;
  /// The leaves whose `.grad` is not None, by their original values.
  Histories::Values withGradients;
  /// For those of them that a `backward` with `create_graph` has added to, its roots.
  std::map<uint32_t, std::vector<ValueId>> recordedGradients;
  /// For each weight that `requires_grad_` has changed, what it was at first.
  std::map<uint32_t, bool> wasTrainable;
  /// The weights that some backward pass has reached while they were trainable.
  llvm::DenseSet<uint32_t> trained;
  llvm::DenseSet<const Record *> updaters;
  size_t updaterCount = 0;
  std::vector<Listing> listings;
  StorageId unnamedData;
};

/// What `item()` gives in a step: a number that can be computed with, but not branched on.
bool isReadFromTensor(const Object &value);

} // namespace willfit
