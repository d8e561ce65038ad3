// What `lora` and `quantize` do to each layer. Both depend on the whole model, as which layer is
// the head does, so they are planned from one run of shape propagation and applied in another.
#pragma once

#include "Adapt/BlockDigests.h"
#include "Adapt/Names.h"
#include "Ops/Core/Instance.h"
#include "Scenario/Settings.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

struct WeightPlan {
  std::optional<DType> dtype;
  std::optional<bool> isTrainable;
  bool isAdapter = false;
  /// Null unless it is quantized.
  const QuantizeSettings *format = nullptr;
  /// Null unless `quantize` is `GGUF(...)`.
  const GgmlType *ggml = nullptr;
  /// Null unless it was stored so and has been unpacked, which leaves its scales.
  const QuantizeSettings *formerFormat = nullptr;
  /// peft trains a copy of a module that it is to save, and keeps the frozen one too.
  bool keepsOriginal = false;
};

constexpr StringRef AdapterPrefix = "lora_";
constexpr StringRef TrainedTokens = "trainable_tokens_delta";
constexpr StringRef OriginalPrefix = "original_module.";

class Adaptation {
public:
  Adaptation(const Module &plain, const Settings &settings, Diagnostics &diagnostics);

  const LoraSettings *lora = nullptr;
  const QuantizeSettings *quantize = nullptr;
  /// For the report.
  std::vector<std::string> caveats;
  std::vector<std::string> doubts;
  Diagnostics warnings;

  bool hasAdapter(const Instance &layer) const;
  bool hasAdapter(const Instance &owner, StringRef weight) const;
  /// Of the adapter of the layer or the weight at this path.
  int64_t rankOf(StringRef path) const;
  /// How many rows of the embedding at this path are trained.
  int64_t trainedTokensOf(StringRef path) const { return trainedTokens.lookup(path); }
  /// A module to save gets its own copy of a tied weight.
  bool isUntied(const Instance &layer) const;
  /// Of the layer's `weight`; null if that is not quantized.
  const QuantizeSettings *formatOf(const Instance &layer) const;
  WeightPlan planFor(const Instance &owner, StringRef name, DType dtype, Role role) const;
  void addTo(BlockDigests &digests) const;

private:
  void planCopies(const Module &plain);
  void planParameter(const Module &plain, StringRef name, Diagnostics &diagnostics);
  void planRanks(const Module &plain, Diagnostics &diagnostics);
  void planTokens(const Module &plain);
  void planLora(const Module &plain, Diagnostics &diagnostics);
  void doubtRenamedExperts(const Module &plain);
  void warnOfNoLayer(const Module &plain, StringRef argument, StringRef name);
  void addCaveat(std::string text);

  // QuantizationPlan.cpp
  void planQuantization(const Module &plain, const Settings &settings, Diagnostics &diagnostics);
  /// Whether loading undoes the format in this scenario. Says so, or what keeping it assumes.
  bool isUnpacked(const QuantizeSettings &format, const Settings &settings);

  // Gguf/Plan.cpp
  void planGguf(const Module &plain, const Settings &settings, Diagnostics &diagnostics);

  bool isTraining;
  Diagnostic *unmatched = nullptr;
  /// Paths of layers, and of weights.
  llvm::StringSet<> adapted;
  llvm::StringSet<> untied;
  llvm::StringSet<> adaptedWeights;
  llvm::StringSet<> trained;
  llvm::StringSet<> copied;
  llvm::StringMap<int64_t> ranks;
  llvm::StringMap<int64_t> trainedTokens;
  llvm::StringMap<const QuantizeSettings *> packed;
  llvm::StringMap<const QuantizeSettings *> unpacked;
  llvm::StringMap<const GgmlType *> typesInFile;
};

/// Of a weight.
std::string pathOf(const Instance &owner, StringRef name);
/// Null if the model has none.
const Layer *headLayer(const Module &module);

// Quantization.cpp
/// Gives the weight's storage the format's size.
void pack(const Tensor &weight, const QuantizeSettings &format);
/// Of the scales and zero points of a matrix.
Size scaleBytes(ArrayRef<Size> shape, const QuantizeSettings &format);
Tensor quantizedLinear(Instance &layer, const Tensor &input, const QuantizeSettings &format);

// Gguf/Plan.cpp
void pack(const Tensor &weight, const GgmlType &type);

} // namespace willfit
