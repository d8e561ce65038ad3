// The functions by which a torchtune config names its model.
#pragma once

#include "Recipe/Key.h"

namespace willfit::recipe::torchtune {

/// The last part of the section's `_component_`.
std::string componentOf(const Key &section);

/// The names on the Hub of the models that a builder such as `lora_llama3_1_8b` makes, which differ
/// only in their weights' values. Empty if it is not one of torchtune's causal language models.
std::vector<std::string> hubNamesOf(StringRef builder);

} // namespace willfit::recipe::torchtune
