// What the frameworks that build on transformers' `Trainer` share.
#pragma once

#include "Recipe/Framework.h"

namespace willfit::recipe {

/// Where a framework's defaults differ from those of `TrainingArguments`.
struct TrainerDefaults {
  bool bf16 = false;
  bool checkpoints = false;
  bool isReentrant = false;
};

/// Reads all the keys of `TrainingArguments`, and offers the savings that they can make.
void readTrainingArguments(const Key &top, Reading &run, const TrainerDefaults &defaults = {});

/// Sets `optimizer` from one of transformers' names for it, and offers the leaner ones.
/// `own` has the names that a framework adds, each with its code.
void readOptimizerName(const Key &name, Reading &run,
                       const std::map<StringRef, StringRef> &own = {});
/// Sets `attention` from one of transformers' names for it.
void readAttentionName(const Key &name, Reading &run);
/// `f32`, `bf16` or `f16` for PyTorch's name; empty for `auto`, the checkpoint's own.
StringRef readDTypeName(const Key &name, StringRef byDefault);

} // namespace willfit::recipe
