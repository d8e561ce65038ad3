// Runs the generic IR on shapes instead of data. What it does to tensors is recorded by the
// builder, and that record is the typed IR.
#pragma once

#include "Eval/LayerTree.h"
#include "Runtime/Decoding/Decoder.h"
#include "Syntax/Ast.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

class StepRecorder;

class Evaluator {
public:
  Evaluator(const Program &program, const Settings &settings, Module &module,
            Diagnostics &diagnostics, Observer *observer);
  Evaluator(const Evaluator &) = delete;
  Evaluator &operator=(const Evaluator &) = delete;
  ~Evaluator();

  const Settings &settings;
  Builder builder;
  Reporter reporter;
  /// Null unless the root is a `step`. It outlives the layers, which may hold its optimizers.
  std::unique_ptr<StepRecorder> step;
  LayerTree layers;
  /// The models and constants whose bodies have run.
  llvm::DenseSet<const Function *> visited;
  /// Whether some condition or loop could not be decided.
  bool hasSpeculated = false;
  bool hasMetUnknown = false;
  /// For each call of a built-in function, by its end, whether it began with a tensor. That tells
  /// Python's `max` from PyTorch's.
  llvm::DenseMap<uint32_t, bool> tookTensor;

  /// The scenario's names that some model has read.
  llvm::StringSet<> namesRead;
  bool declaresCaches = false;

  /// Null unless caches are kept.
  std::unique_ptr<Decoder> decoder;
  /// What models read of the scenario. A trainer makes some calls as if it were another.
  const Settings *scenario = &settings;
  /// If set, this is the root's own `training`, by which it decides whether to compute its loss.
  std::optional<bool> takesLabels;
  /// Not zero while generating within a training step. Each such generation has its own caches.
  uint32_t generation = 0;

  /// Runs all the evaluating that is to be done. False if an error ended that early.
  bool withinLimits(function_ref<void()> work);
  /// The value of a const, a dim or a setting.
  Object evaluate(const Function &function);
  /// Makes a tensor for each typed input of a root. The others get `untyped`, or their defaults.
  /// While decoding, those of `prompt` are used again if their shapes are the same.
  ArgumentList makeInputs(Instance &root, const std::optional<Object> &untyped,
                          ArrayRef<Argument> prompt = {});
  /// From now on `batch`, `seq` and `past` have these values.
  void resize(Size rows, std::optional<Size> length, Size before = 0);
  /// A function for a model to be given, which has no name in the language.
  Object provide(StringRef signature, std::function<Object(Arguments &)> body);
  /// Runs `body` under an autocast setting, and empties the weight cache if that was the outermost.
  void underAutocast(std::optional<DType> dtype, function_ref<void()> body);
  bool isInAutocast() const { return autocastDepth > 0; }

private:
  enum class Flow : uint8_t { Next, Break, Continue, Return };

  struct Frame {
    Frame(const Function &function, Instance *instance)
        : function(function), instance(instance), variables(function.variables.size()),
          registers(function.registers.size()) {}

    const Function &function;
    Instance *instance;
    std::vector<std::optional<Object>> variables;
    IdVector<Register, Object> registers;
    /// The iteration of each loop that is running.
    SmallVector<uint32_t, 2> iterations;
    /// The length of the innermost of those loops that depends on a size.
    Size symbolicTrips = 0;
    /// What was last yielded or output.
    Object result;
    /// An `output` under an undecided condition may already have ended the model.
    bool mayHaveReturned = false;

    Object take(Register source) { return std::exchange(registers[source], {}); }
  };

  // Evaluator.cpp
  Object runModel(Instance &model, Arguments &inputs);
  void bind(Frame &frame, ArrayRef<Formal> formals, ArrayRef<Object> values);
  Object valueOf(Frame &frame, const Region &region);
  Flow run(Frame &frame, const Region &region);
  Flow runIf(Frame &frame, const Instruction &choice);
  Flow runFor(Frame &frame, const Instruction &loop);
  Flow runWith(Frame &frame, const Instruction &scope);
  void speculate(Frame &frame, const Instruction &owner);

  // StepLoops.cpp
  Flow runSteps(Frame &frame, const Instruction &loop);

  // Instructions.cpp
  Object execute(Frame &frame, const Instruction &instruction,
                 llvm::MutableArrayRef<Object> operands);
  Object load(Frame &frame, const Instruction &instruction);
  Object builtin(const Frame &frame, StringRef name);
  Object tensorType(Frame &frame, const Instruction &instruction, ArrayRef<Object> operands);
  Object declareCache(Instance &owner, const Site &site);
  static void forgetVariables(Frame &frame);
  void mutate(const Object &collection, function_ref<void()> change);

  // Calls.cpp
  Object call(Frame &frame, const Instruction &instruction, llvm::MutableArrayRef<Object> operands);
  Object invoke(Frame &frame, const Object &callee, ArrayRef<Argument> arguments,
                SourceRange range);
  Object construct(Frame &frame, const Object &type, ArrayRef<Argument> arguments,
                   SourceRange range);
  void warnOfSymbolicLoop(const Frame &frame, SourceRange range);
  Object invokeMethod(const Frame &frame, const BoundMethod &method, ArrayRef<Argument> arguments);
  Object invokeInStep(const Frame &frame, const Builtin &function, ArrayRef<Argument> arguments);
  void setAttribute(const Object &base, StringRef name, const Object &value);
  Object attribute(const Object &base, StringRef name, SourceRange nameRange);
  Object layerAttribute(Instance &layer, StringRef name, SourceRange nameRange);
  void tieWeight(const Object &base, StringRef name, const Object &value);

  const Program &program;
  /// Empty while the value is being computed.
  std::map<const Function *, std::optional<Object>> constants;
  Size batch = builder.module.sizes.batch();
  Size past = 0;
  std::deque<Builtin> provided;
  /// By the `variant` of each of those.
  std::deque<std::function<Object(Arguments &)>> providedBodies;
  size_t constantDepth = 0;
  int autocastDepth = 0;
};

/// A `type` instruction gives the tuple (dtype, sizes...).
TensorType asTensorType(const Object &type);

} // namespace willfit
