// The run that some recipes describe, as their readers build it up.
#pragma once

#include "Recipe/Edits.h"
#include "Recipe/Key.h"
#include "Scenario/Settings.h"

#include <llvm/ADT/StringSet.h>

namespace willfit::recipe {

/// Ways to save memory, the least intrusive first. RecipeLevers.cpp describes each.
enum class Saving : uint8_t {
  SmallerEvaluation,
  FusedLoss,
  FlashAttention,
  HalfPrecision,
  FusedOptimizer,
  Compiling,
  Checkpointing,
  EightBitOptimizer,
  Offloading,
  Lora,
  Qlora,
};

/// The arguments of `FSDP`, but for the count of GPUs.
struct FsdpOptions {
  Key key;
  int64_t version = 2;
  bool shards = true;
  /// It shards within each machine, and replicates across them.
  bool isHybrid = false;
  bool reshardsAfterForward = true;
  bool offloads = false;
  /// As code: `"blocks"`, `None`, selectors or a count of parameters.
  std::string wrap = "\"blocks\"";
  /// `pre`, `post`, or empty for none.
  StringRef backwardPrefetch = {};
  bool prefetchesForward = false;
  bool limitsAllGathers = true;
  bool usesOriginalParameters = true;
  /// Otherwise gradients are accumulated under `no_sync`.
  bool syncsEachBatch = false;
  /// accelerate runs it, and so turns `autocast` into FSDP's mixed precision over f32 shards.
  bool isOfAccelerate = true;
  bool upcasts = true;
  /// No key asks for it: the framework shards whenever it has several GPUs.
  bool isImplied = false;
};

/// How the run is spread over its processes. What the others leave of them is data-parallel.
struct Layout {
  /// The count that the recipe states or implies; 0 if it does neither.
  int64_t processes = 0;
  int64_t machines = 1;
  Key tensor;
  Key context;
  StringRef contextStyle = "ring";
  Key replicas;
  Key shards;
  std::optional<FsdpOptions> fsdp;
  /// `Trainer`'s `fsdp_config`, which may name a file, and its `fsdp`. They are read into `fsdp`.
  std::optional<std::pair<Key, Key>> fsdpConfig;
  /// DeepSpeed's config, or the name of its file.
  Key deepspeed;
  /// accelerate's `deepspeed_config`, which stands for a config if there is none.
  Key deepspeedSummary;
  Key ddpBucketMiB;
};

class Reading {
public:
  struct Setting {
    /// As a flag would give it.
    std::string value;
    /// Not written, if the value is the framework's default.
    Key from;
  };

  /// These two hold what the user set apart from the recipes, which overrides them.
  bool isGiven(StringRef setting) const { return givenNames.contains(setting); }
  /// It has only `gpus`, `objective`, `device`, `dtype`, `autocast`, `batch` and `accumulate`.
  Settings given;
  llvm::StringSet<> givenNames;

  /// The setting may be a dim too. An empty value unsets it.
  void set(StringRef setting, std::string value, const Key &from = {});
  void set(StringRef setting, int64_t value, const Key &from = {});
  void turn(StringRef setting, bool isOn, const Key &from = {});
  /// Empty if it is not set.
  StringRef valueOf(StringRef setting) const;
  /// One more item of the list `kernels`.
  void addKernel(std::string kernel, const Key &from);
  /// Sets `batch` and `accumulate`. The verdict stands at the first key, and remedies change both.
  void setBatch(const Key &batch, int64_t byDefault, const Key &accumulate);
  /// Sets `seq`. If there is no default either, which 0 stands for, that stops `fits`.
  void setLength(const Key &length, int64_t byDefault);

  /// The key bears on memory and is not modelled, which stops `fits` unless the user gives the
  /// setting `mendedBy`.
  void doubt(const Key &key, StringRef mendedBy = "");
  /// The same for each of these keys of `section` that is on.
  void doubtEach(const Key &section, ArrayRef<StringRef> names);
  /// A sentence for the report.
  void note(std::string sentence) { notes.push_back(std::move(sentence)); }
  /// How this recipe would make the saving. Offer only what it does not have already.
  void offer(Saving saving, std::vector<KeyChange> changes) { offers[saving] = std::move(changes); }

  /// `sft` and the like if the user gave an objective, and else empty.
  std::string givenObjective() const;

  std::vector<std::pair<std::string, Setting>> settings;
  Layout layout;
  Key batchKey;
  Key accumulateKey;
  Key lengthKey;
  /// The clause that stops `fits` if the model has a `seq` and nothing sets it.
  std::string lengthDoubt;
  /// The framework forces reentrant checkpoints under ZeRO's third stage.
  bool reentersUnderZero3 = false;
  bool reentersUnderFsdp2 = true;
  std::vector<std::string> doubts;
  std::vector<std::string> notes;
  std::map<Saving, std::vector<KeyChange>> offers;

private:
  std::vector<std::string> kernels;
};

} // namespace willfit::recipe
