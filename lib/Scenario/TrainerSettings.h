// The settings that pick a framework's loop: `trainer` and `objective`.
#pragma once

#include "IR/Size.h"
#include "Support/Source.h"

namespace willfit {

enum class Trainer : uint8_t { None, Transformers, Trl, Axolotl, LlamaFactory, Torchtune };

constexpr auto TrainerNames = std::to_array<StringRef>(
    {"none", "transformers", "trl", "axolotl", "llamafactory", "torchtune"});
constexpr auto ObjectiveNames = std::to_array<StringRef>({"sft", "dpo", "kto", "orpo", "grpo"});

struct ObjectiveSettings {
  enum class Kind : uint8_t { Sft, Dpo, Kto, Orpo, Grpo };
  enum class Vllm : uint8_t { None, Server, Colocated };

  /// As it could be written.
  std::string text = "sft";
  SourceRange range = {};
  Kind kind = Kind::Sft;
  /// Whether each step scores its batch with the model as it was before training.
  bool usesReference = false;
  /// KTO's second batch, of mismatched completions.
  bool estimatesKl = true;

  /// The rest are GRPO's.
  int64_t generations = 8;
  int64_t completion = 256;
  /// Micro-batches generated at once; 0 for as many as make a step.
  int64_t stepsPerGeneration = 0;
  int64_t iterations = 1;
  Vllm vllm = Vllm::None;
  double vllmMemory = 0.3;

  /// Preference trainers set each `Dropout` layer's probability to zero.
  bool disablesDropout() const { return kind != Kind::Sft && kind != Kind::Grpo; }
  int64_t batchesPerGeneration(int64_t accumulate) const {
    return stepsPerGeneration > 0 ? stepsPerGeneration : accumulate;
  }
  /// The micro-batches from one generation to the next.
  int64_t generationPeriod(int64_t accumulate) const {
    return checkedMultiply(batchesPerGeneration(accumulate), iterations);
  }
  StringRef name() const { return ObjectiveNames[static_cast<size_t>(kind)]; }
};

} // namespace willfit
