// What `lora` and `quantize` do to each layer. Both depend on the whole model, as which layer is
// the head does, so they are planned from one run of shape propagation and applied in another.
#pragma once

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
  /// peft trains a copy of a module that it is to save, and keeps the frozen one too.
  bool keepsOriginal = false;
};

constexpr StringRef AdapterPrefix = "lora_";
constexpr StringRef OriginalPrefix = "original_module.";

class Adaptation {
public:
  Adaptation(const Module &plain, const Settings &settings, Diagnostics &diagnostics);

  const LoraSettings *lora = nullptr;
  const QuantizeSettings *quantize = nullptr;
  /// For the report.
  std::vector<std::string> caveats;

  bool hasAdapter(const Instance &layer) const;
  bool hasAdapter(const Instance &owner, StringRef weight) const;
  /// A module to save gets its own copy of a tied weight.
  bool isUntied(const Instance &layer) const;
  /// Of the layer's `weight`; null if that is not quantized.
  const QuantizeSettings *formatOf(const Instance &layer) const;
  WeightPlan planFor(const Instance &owner, StringRef name, DType dtype, Role role) const;

private:
  void planCopies(const Module &plain, Diagnostics &diagnostics);
  void planParameter(const Module &plain, StringRef name, Diagnostics &diagnostics);
  void planLora(const Module &plain, Diagnostics &diagnostics);
  void planQuantization(const Module &plain, Diagnostics &diagnostics);

  bool isTraining;
  /// Paths of layers, and of weights.
  llvm::StringSet<> adapted;
  llvm::StringSet<> untied;
  llvm::StringSet<> adaptedWeights;
  llvm::StringSet<> trained;
  llvm::StringSet<> copied;
  llvm::StringMap<const QuantizeSettings *> packed;
};

/// peft's rule: the path is the name, or ends with a dot and the name.
bool endsWithName(StringRef path, StringRef name);

// Quantization.cpp
/// Gives the weight's storage the format's size.
void pack(const Tensor &weight, const QuantizeSettings &format);
Tensor quantizedLinear(Instance &layer, const Tensor &input, const QuantizeSettings &format);

} // namespace willfit
