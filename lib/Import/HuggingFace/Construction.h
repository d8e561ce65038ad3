// Values and calls, as the language writes them.
#pragma once

#include "Support/LLVM.h"

namespace willfit::huggingface {

std::string literal(int64_t value);
std::string literal(double value);
std::string literal(bool value);

/// A type with its hyperparameters.
struct Construction {
  StringRef type;
  std::vector<std::pair<StringRef, std::string>> arguments = {};

  void setText(StringRef name, std::string text) { arguments.emplace_back(name, std::move(text)); }
  template <typename T> void set(StringRef name, const T &value) { setText(name, literal(value)); }
  std::string str() const;
};

} // namespace willfit::huggingface
