// A custom `train_step`, which the Python package traces, as a `step`.
#pragma once

#include "Import/Keras/Body.h"
#include "Import/Keras/Config.h"

namespace willfit::keras {

/// A layer or a weight.
struct Owner {
  /// In the import; empty if there is no such thing.
  std::string name;
  bool isLayer = false;
};
using FindOwner = function_ref<Owner(StringRef name)>;

/// The statements of the step. Each of the `effects` is an object:
///
///   {"watch": N}                        output N of the body becomes a leaf
///   {"loss": N, "owners": [...]}        the gradient of output N, for these layers and weights
///   {"optimizer": "Adam", "options": {...}, "owners": [...]}
std::string writeTrainStep(Body body, const json::Array &effects, FindOwner findOwner);

} // namespace willfit::keras
