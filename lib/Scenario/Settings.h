// Scenario settings: the table that files and flags share, and their resolved values.
#pragma once

#include "Device/Allocator.h"
#include "Device/Catalog.h"
#include "IR/DType.h"
#include "IR/Program.h"
#include "Runtime/Runtime.h"
#include "Scenario/ScaleSettings.h"

#include <map>
#include <set>

namespace willfit {

class Object;

enum class SettingForm : uint8_t {
  /// A word, a number or a list of words. As a flag it is taken as typed.
  Text,
  /// An expression of the language, as a flag too.
  Code,
};

struct SettingKind {
  StringRef name;
  SettingForm form;
  StringRef values;
  StringRef help;
  /// Giving it makes `train` the default mode.
  bool impliesTraining = false;
};

ArrayRef<SettingKind> settingKinds();
const SettingKind *findSetting(StringRef name);

/// A name that begins so sets a hyperparameter of the root.
constexpr StringRef HyperparameterPrefix = "model.";

enum class Mode : uint8_t { Infer, Train, Generate };
enum class ZeroGrad : uint8_t { AfterStep, BeforeBackward, Never };
enum class KeepOutput : uint8_t { No, Step, Loop };

StringRef nameOf(Mode mode);
StringRef nameOf(ZeroGrad when);
StringRef nameOf(KeepOutput span);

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

  int64_t newtonSchulzSteps = 0;
  int64_t leastEightBitSize = 0;
  /// Unset, the runtime decides.
  std::optional<bool> foreach = {};

  /// These two are bitsandbytes', which updates each weight in one kernel.
  bool isEightBit() const { return name.ends_with("8bit"); }
  bool isPaged() const { return name.starts_with("Paged"); }
  bool has(StringRef argument) const { return enabled.contains(argument); }
};

struct OffloadSettings {
  std::string text = "Offload()";
  size_t mostTensors = SIZE_MAX;
  size_t tensorsAhead = 1;
  std::vector<Selector> included = {};
  std::vector<Selector> excluded = {};
  /// As `save_on_cpu`: each save is copied, weights too, and nothing is fetched ahead.
  bool copiesEverySave = false;
};

struct Settings {
  std::string name;
  SourceRange range;
  /// The `model` setting if there is one, and otherwise the root.
  const Function *model = nullptr;
  std::string modelText;
  Mode mode = Mode::Infer;
  int64_t batch = 1;
  std::map<std::string, int64_t, std::less<>> dims;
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
  std::vector<Selector> checkpoint;
  bool ema = false;
  bool clipsGradients = false;

  int64_t newTokens = 0;
  std::optional<DType> cacheDType;
  std::optional<LoraSettings> lora;
  std::optional<QuantizeSettings> quantize;
  std::optional<ParallelSettings> parallel;

  bool isTraining() const { return mode == Mode::Train; }
  void setParallel(std::optional<ParallelSettings> layout);
  /// Takes the value of a setting other than `model` and `loss`, or of a dim. Fails if it is bad.
  void apply(StringRef setting, const Object &value, SourceRange valueRange,
             const DeviceCatalog &devices);
};

} // namespace willfit
