#include "Import/Gguf/Body.h"

#include "Import/Names.h"

#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>

namespace willfit::gguf {

/// Of a name that the importer asked for, and so is plain but for its dots.
static std::string undotted(StringRef name) {
  std::string plain = name.str();
  llvm::replace(plain, '.', '_');
  return plain;
}

const Body::Slot *Body::find(StringRef layer) const {
  auto found = tensors.find(layer.str() + ".weight");
  if (found == tensors.end())
    found = tensors.find(layer);
  return found == tensors.end() ? nullptr : &found->second;
}

Body::Slot &Body::need(StringRef layer) {
  fitIf(has(layer));
  auto found = tensors.find(layer.str() + ".weight");
  return (found == tensors.end() ? tensors.find(layer) : found)->second;
}

StringRef Body::firstOf(std::initializer_list<StringRef> layers) const {
  const StringRef *found = llvm::find_if(layers, [&](StringRef layer) { return has(layer); });
  return found == layers.end() ? StringRef() : *found;
}

ArrayRef<int64_t> Body::shapeOf(StringRef layer) const {
  fitIf(has(layer));
  return find(layer)->tensor->shape;
}

std::string Body::declare(StringRef layer, StringRef type, StringRef arguments,
                          ArrayRef<int64_t> biasShape) {
  std::string name = undotted(layer);
  Slot &weight = need(layer);
  if (!weight.path.empty())
    return name;
  weight.path = name + ".weight";
  auto bias = tensors.find(layer.str() + ".bias");
  bool hasBias = bias != tensors.end() && ArrayRef(bias->second.tensor->shape) == biasShape;
  if (hasBias)
    bias->second.path = name + ".bias";
  declarations += fmt::format("layer {} = {}({}{})\n", name, type, arguments,
                              biasShape.empty() || hasBias ? "" : ", bias=False");
  return name;
}

std::string Body::parameter(StringRef name, int64_t elements) {
  Slot &slot = need(name);
  fitIf(elements == 0 || slot.tensor->elements() == elements);
  if (slot.path.empty()) {
    slot.path = undotted(name);
    declarations += fmt::format("param {}: {}\n", slot.path, slot.tensor->shape);
  }
  return slot.path;
}

Flow Body::linear(StringRef layer, const Flow &input) {
  ArrayRef<int64_t> shape = shapeOf(layer);
  fitIf(shape.size() <= 2 && shape.back() == input.width);
  int64_t outputs = shape.size() == 2 ? shape[0] : 1;
  std::string name = declare(layer, "Linear", fmt::format("{}, {}", input.width, outputs), outputs);
  return {fmt::format("{}({})", name, input.code), outputs};
}

Flow Body::embedding(StringRef layer, StringRef indices) {
  ArrayRef<int64_t> shape = shapeOf(layer);
  fitIf(shape.size() == 2);
  std::string name = declare(layer, "Embedding", fmt::format("{}, {}", shape[0], shape[1]));
  return {fmt::format("{}({})", name, indices), shape[1]};
}

Flow Body::norm(StringRef layer, const Flow &input) {
  if (!has(layer))
    return input;
  fitIf(find(layer)->tensor->elements() == input.width);
  std::string width = std::to_string(input.width);
  // RMSNorm has no bias, and the two take the same memory.
  std::string name = usesLayerNorm || tensors.contains(layer.str() + ".bias")
                         ? declare(layer, "LayerNorm", width, shapeOf(layer))
                         : declare(layer, "RMSNorm", width);
  return {fmt::format("{}({})", name, input.code), input.width};
}

Flow Body::assign(StringRef variable, const Flow &value) {
  if (value.code != variable)
    line("{} = {}", variable, value.code);
  return {variable.str(), value.width};
}

void Body::helper(StringRef name, StringRef constructor) {
  std::string declaration = fmt::format("layer {} = {}\n", name, constructor);
  if (!StringRef(declarations).contains(declaration))
    declarations += declaration;
}

bool Body::attempt(function_ref<void()> write) {
  Body before = *this;
  try {
    write();
    return true;
  } catch (const Misfit &) {
    *this = std::move(before);
    return false;
  }
}

/// These only scale or shift what is there, in place.
static bool isFactor(StringRef name, const StoredTensor &tensor) {
  return tensor.shape.size() == 1 && (name.ends_with("scale") || name.ends_with("scale.weight") ||
                                      name.starts_with("rope_") || name.starts_with("attn_sinks"));
}

std::vector<const StoredTensor *> Body::declareRest() {
  NameScope names;
  std::string written = text() + " doubt embedded note positions seq serving shared tokens x";
  SmallVector<StringRef> words;
  llvm::SplitString(written, words, " \n()[],.=:+-*/@");
  for (StringRef word : words)
    names.reserve(word);
  std::vector<const StoredTensor *> unplaced;
  for (auto &[name, slot] : tensors) {
    if (!slot.path.empty())
      continue;
    slot.path = names.claim(name);
    declarations += fmt::format("param {}: {}\n", slot.path, slot.tensor->shape);
    if (!isFactor(name, *slot.tensor))
      unplaced.push_back(slot.tensor);
  }
  return unplaced;
}

std::vector<std::pair<StringRef, const StoredTensor *>> Body::paths() const {
  std::vector<std::pair<StringRef, const StoredTensor *>> all;
  all.reserve(tensors.size());
  for (const auto &[name, slot] : tensors)
    all.emplace_back(slot.path, slot.tensor);
  return all;
}

} // namespace willfit::gguf
