// The resolved values of a scenario's settings. SettingTable.cpp has the row of each.
#pragma once

#include "Device/AllocatorOptions.h"
#include "Device/Catalog.h"
#include "IR/DType.h"
#include "IR/Program.h"
#include "Ops/Networks/Optimizers.h"
#include "Runtime/Runtime.h"
#include "Scenario/EngineSettings.h"
#include "Scenario/KernelSettings.h"
#include "Scenario/ParallelSettings.h"
#include "Scenario/ScaleSettings.h"
#include "Scenario/TrainerSettings.h"

#include <map>
#include <set>

namespace willfit {

enum class Mode : uint8_t { Infer, Train, Generate, Serve };
enum class ZeroGrad : uint8_t { AfterStep, BeforeBackward, Never };
enum class KeepOutput : uint8_t { No, Step, Loop };
enum class Attention : uint8_t { Sdpa, Eager, Flash };

constexpr auto ModeNames = std::to_array<StringRef>({"infer", "train", "generate", "serve"});
constexpr auto ZeroGradNames = std::to_array<StringRef>({"after_step", "before_backward", "never"});
constexpr auto KeepOutputNames = std::to_array<StringRef>({"no", "step", "loop"});
constexpr auto AttentionNames = std::to_array<StringRef>({"sdpa", "eager", "flash"});

StringRef nameOf(Mode mode);
StringRef nameOf(ZeroGrad when);
StringRef nameOf(KeepOutput span);
StringRef nameOf(Attention kernel);

struct Selector {
  std::string text;
  SourceRange range;
};

struct OptimizerSettings {
  StringRef name = "AdamW";
  /// As it could be written.
  std::string text = "AdamW()";
  SourceRange range;
  /// The arguments that are true or not zero. Their values have no bearing on memory.
  std::set<StringRef> enabled = {"weight_decay"};

  const OptimizerKind *kind = findOptimizer(name);
  int64_t newtonSchulzSteps = 0;
  int64_t blockSize = 256;
  /// ASGD's `t0` is within the reach of a run.
  bool averagesSoon = false;
  int64_t leastEightBitSize = 0;
  /// Unset, the runtime decides.
  std::optional<bool> foreach = {};
  /// The arguments that were given, each with its value as it could be written.
  std::vector<std::pair<StringRef, std::string>> arguments = {};

  bool has(StringRef argument) const { return enabled.contains(argument); }
  /// `lr=0.1, momentum=0.9`.
  std::string argumentText() const;
  /// As if `fused=True` had been given, and no `foreach`.
  void fuse();
};

struct OffloadSettings {
  std::string text = "Offload()";
  size_t mostTensors = SIZE_MAX;
  size_t tensorsAhead = 1;
  std::vector<Selector> included = {};
  std::vector<Selector> excluded = {};
  /// As `save_on_cpu`: each save is copied, weights too, and nothing is fetched ahead.
  bool copiesEverySave = false;
  /// Only what checkpoints keep of their inputs is sent.
  bool sendsOnlyCheckpoints = false;
  int64_t leastBytes = 0;
  /// A tensor stays on the device until this many later ones have been sent.
  size_t tensorsBehind = 0;
};

struct CompileSettings {
  std::string text;
  SourceRange range;
  CompileOptions options = {};
  /// Each is compiled by itself. With none, it is the model's call, or what the model marks.
  std::vector<Selector> layers = {};
  bool coversLoss = false;
  bool coversOptimizer = false;
  bool needsOneGraph = false;
  /// What was asked for and is not followed, each as a noun.
  std::vector<std::string> uncounted = {};
};

struct RecipeName {
  std::string path;
  SourceRange range;
};

struct FollowedRecipe;

/// What a run has to fit in.
struct Capacity {
  /// 0 with no device and no budget.
  int64_t bytes = 0;
  /// The part of it that the driver keeps.
  int64_t driverBytes = 0;
};

struct Settings {
  std::string name;
  SourceRange range;
  /// The `model` setting if there is one, and otherwise the root.
  const Function *model = nullptr;
  std::string modelText;
  /// `model` is a `step`, which stands for the loop that the settings would describe.
  bool runsStep = false;
  Mode mode = Mode::Infer;
  int64_t batch = 1;
  std::map<std::string, int64_t, std::less<>> dims;
  /// Where the batch and each of those dims were given.
  std::map<std::string, SourceRange, std::less<>> sizeRanges;
  const Runtime *runtime = runtimes().front();
  std::optional<DType> dtype;
  std::optional<DType> autocast;
  std::optional<int64_t> budget;
  std::optional<Device> device;
  int torchMinor = Target().torchMinor;
  AllocatorOptions allocator;
  std::string allocatorText;
  /// Values for the root's hyperparameters, over those of `model`.
  std::vector<std::pair<StringRef, const Function *>> hyperparameters;

  /// `model.to(memory_format=torch.channels_last)`, and its inputs likewise.
  bool isChannelsLast = false;
  bool scalesGradients = false;
  bool benchmarksCudnn = false;
  bool padding = false;
  bool packing = false;
  bool useCache = false;
  /// Unset, it is the model's own.
  std::optional<Attention> attention;

  OptimizerSettings optimizer;
  const Function *loss = nullptr;
  std::string lossText;
  int64_t accumulate = 1;
  ZeroGrad zeroGrad = ZeroGrad::AfterStep;
  bool isZeroGradSet = false;
  KeepOutput keepOutput = KeepOutput::No;
  bool isKeepOutputSet = false;
  std::optional<OffloadSettings> offload;
  std::vector<Selector> freeze;
  std::vector<Selector> upcast;
  std::vector<Selector> optimized;
  std::vector<Selector> checkpoint;
  bool ema = false;
  bool clipsGradients = false;
  bool isReentrant = false;
  bool stepsInBackward = false;
  Trainer trainer = Trainer::None;
  std::optional<ObjectiveSettings> objective;
  int64_t evalBatch = 0;
  /// The zoo's models for the trainer's objective: a micro-batch's loss, and any generation.
  const Function *trainerLoss = nullptr;
  const Function *trainerRollout = nullptr;

  /// The longest sequence that the model was made for; 0 if that is unknown.
  int64_t contextLength = 0;
  int64_t newTokens = 0;
  std::optional<DType> cacheDType;
  /// Always set under `Mode::Serve`.
  std::optional<EngineSettings> engine;
  /// These are the settings of the one pass that an engine makes over the model.
  bool isEnginePass = false;
  std::optional<LoraSettings> lora;
  std::optional<QuantizeSettings> quantize;
  std::optional<KernelSettings> kernels;
  std::optional<ParallelSettings> parallel;
  std::optional<CompileSettings> compile;
  /// Otherwise a `with compiled()` in the model turns it on.
  bool isCompileSet = false;

  std::vector<RecipeName> recipes;
  /// The processes that the recipes are launched on; 0 if that is not said.
  int64_t gpus = 0;
  /// Null unless a training step follows recipes.
  std::shared_ptr<const FollowedRecipe> followed;
  /// What the recipes add to those of `Module`.
  std::vector<std::string> doubts;
  std::vector<std::string> caveats;

  bool isTraining() const { return mode == Mode::Train; }
  bool isCheckpointing() const { return isTraining() && !checkpoint.empty(); }
  bool compiles() const {
    return compile && mode != Mode::Serve && !isEnginePass && runtime->compiledBackend();
  }
  bool packs() const { return packing && mode != Mode::Generate; }
  /// transformers turns `use_cache` off when it checkpoints.
  bool keepsCaches() const { return mode == Mode::Generate || (useCache && !isCheckpointing()); }
  /// An objective with no trainer is TRL's.
  Trainer effectiveTrainer() const {
    return trainer == Trainer::None && objective ? Trainer::Trl : trainer;
  }
  Capacity capacity() const;
  void setParallel(std::optional<ParallelSettings> layout);
};

} // namespace willfit
