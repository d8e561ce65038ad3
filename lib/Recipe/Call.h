// Writes a setting's value that is a call, such as `LoRA(r=8)`.
#pragma once

#include "Support/Text.h"

namespace willfit::recipe {

/// A list of selectors, as code; empty if there are none.
inline std::string selectorList(ArrayRef<std::string> selectors) {
  return selectors.empty() ? "" : "[" + joinMapped(selectors, stringLiteral) + "]";
}

/// The value of `offload` that moves only the inputs of checkpointed regions to the host.
constexpr StringRef OffloadedCheckpoints = "Offload(checkpoints_only=True)";

class Call {
public:
  explicit Call(StringRef name) : name(name) {}

  /// The value is code. An empty keyword passes it by position, and an empty value adds nothing.
  Call &code(StringRef keyword, StringRef value) {
    if (!value.empty())
      arguments.push_back(keyword.empty() ? value.str() : fmt::format("{}={}", keyword, value));
    return *this;
  }
  Call &integer(StringRef keyword, int64_t value) { return code(keyword, std::to_string(value)); }
  /// These four add nothing if the value is the call's own default.
  Call &real(StringRef keyword, double value, double byDefault = 0) {
    return code(keyword, value == byDefault ? "" : fmt::format("{}", value));
  }
  Call &flag(StringRef keyword, bool value, bool byDefault = false) {
    return code(keyword, value == byDefault ? "" : value ? "True" : "False");
  }
  Call &text(StringRef keyword, StringRef value) {
    return code(keyword, value.empty() ? "" : stringLiteral(value));
  }
  Call &texts(StringRef keyword, ArrayRef<std::string> values) {
    return code(keyword, selectorList(values));
  }

  std::string str() const { return name + "(" + joinMapped(arguments, std::identity()) + ")"; }

private:
  std::string name;
  std::vector<std::string> arguments;
};

} // namespace willfit::recipe
