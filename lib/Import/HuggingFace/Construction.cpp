#include "Import/HuggingFace/Construction.h"

#include "Support/Text.h"

namespace willfit::huggingface {

std::string literal(int64_t value) { return std::to_string(value); }

std::string literal(double value) {
  std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string literal(bool value) { return value ? "True" : "False"; }

std::string Construction::str() const {
  auto write = [](const std::pair<StringRef, std::string> &argument) {
    return fmt::format("{}={}", argument.first, argument.second);
  };
  return fmt::format("{}({})", type, joinMapped(arguments, write));
}

} // namespace willfit::huggingface
