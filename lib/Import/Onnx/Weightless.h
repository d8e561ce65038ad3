#pragma once

#include "Support/LLVM.h"

#include <memory>

namespace willfit::onnx {

namespace schema {
class Model;
} // namespace schema

/// Parses a file of any size, and never touches its weights' data. Throws ImportError.
std::shared_ptr<const schema::Model> parseWithoutWeights(StringRef file);

} // namespace willfit::onnx
