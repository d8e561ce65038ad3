#include "Import/Keras/Output.h"

#include "Import/Keras/Layers.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::keras {

constexpr int OpenLength = 128;

Output::Output(const Spec &root) {
  for (StringRef name : llvm::split("seq depth height width range reversed zip f16 bf16 f32 f64 i8 "
                                    "i16 i32 i64 u8 bool placeholder",
                                    ' '))
    reserved.reserve(name);
  for (const ZooLayer &layer : zooLayers())
    reserved.reserve(layer.name);
  modelNames = reserved;
  modelNames.reserve("Sequential");
  survey(root, nullptr);
  for (auto [name, size] : dims)
    reserved.reserve(name);
  for (const Identity &identity : markedShared)
    if (owners[identity].size() > 1)
      sharedNames[identity] = reserved.claim(identity.first);
}

void Output::survey(const Spec &layer, const json::Object *owner) {
  Identity identity{layer.name, layer.className};
  isKeras3 |= layer.find("batch_shape") != nullptr;
  if (const json::Array *shape = itemsOf(layer.find("batch_shape")))
    for (const json::Value &size : *shape)
      if (const json::Object *dim = size.getAsObject())
        addNamedDim(*dim);
  if (owner)
    modelNames.reserve(layer.name);
  // Keras marks a shared layer where it meets it again, and not always where it met it first.
  if (layer.entry->get("shared_object_id") && layer.className != "InputLayer")
    markedShared.insert(identity);
  if (const json::Object *first = configs.try_emplace(identity, layer.config).first->second;
      first != layer.config && !owners[identity].contains(owner) &&
      !layer.entry->get("traced_outputs") && layer.className != "InputLayer" &&
      *first == *layer.config)
    lookalikes.insert(identity);
  if (!owners[identity].insert(owner).second ||
      (markedShared.contains(identity) && owners[identity].size() > 1))
    return;
  if (const json::Array *parts = layer.isModel() ? itemsOf(layer.find("layers")) : nullptr)
    for (const json::Value &part : *parts)
      survey(Spec(part), layer.config);
  else if (layer.className == "TimeDistributed" && layer.find("layer"))
    survey(Spec(*layer.find("layer")), layer.config);
}

void Output::addNamedDim(const json::Object &dim) {
  StringRef name = dim.getString("dim").value_or("");
  if (NameScope().claim(name) != name || !llvm::isLower(name.front()))
    refuse("{} cannot name a dim", quoted(name));
  dims.try_emplace(name, OpenLength);
  if (std::optional<int64_t> size = dim.getInteger("size"))
    dims[name] = *size;
}

std::string Output::sharedName(const Spec &layer) const {
  // The tracer marks every use of a shared layer, so a namesake is not mistaken for one.
  if (layer.entry->get("traced_outputs") && !layer.entry->get("shared_object_id"))
    return "";
  auto found = sharedNames.find({layer.name, layer.className});
  return found == sharedNames.end() ? "" : found->second;
}

void Output::countLayer() {
  constexpr size_t MostLayers = 100'000;
  if (++layerCount > MostLayers)
    refuse("it has more than {} layers", MostLayers);
}

static std::string capitalised(StringRef name) {
  std::string text;
  bool startsWord = true;
  for (char c : name)
    if (!std::exchange(startsWord, !llvm::isAlnum(c)) && !startsWord)
      text += c;
    else if (!startsWord)
      text += llvm::toUpper(c);
  return text.empty() || llvm::isDigit(text.front()) ? "Model" + text : text;
}

std::string Output::define(StringRef name, const std::string &statements, StringRef formals,
                           const std::string &comment) {
  std::string rest = fmt::format("{} {{\n{}}}\n\n", formals, statements);
  auto [entry, isNew] = definitions.try_emplace(comment + rest);
  if (isNew) {
    entry->second = modelNames.claim(name == "sequential" ? "Net" : capitalised(name));
    models += fmt::format("{}model {}{}", comment, entry->second, rest);
  }
  return entry->second;
}

std::string Output::defineStep(StringRef name, const std::string &statements) {
  std::string claimed = modelNames.claim(capitalised(name) + "Step");
  models += fmt::format("step {} {{\n{}}}\n\n", claimed, statements);
  return claimed;
}

std::string Output::inputShape(const json::Array &shape, StringRef input) {
  constexpr std::array<std::pair<StringRef, int>, 4> Dims{
      {{"seq", OpenLength}, {"depth", 32}, {"height", 224}, {"width", 224}}};
  auto open = static_cast<size_t>(
      shape.empty() ? 0 : std::count(shape.begin() + 1, shape.end(), json::Value(nullptr)));
  if (open > Dims.size())
    refuse("its input {} has more than {} open axes", quoted(input), Dims.size());
  size_t next = open == 1 ? 0 : Dims.size() - open;
  std::vector<std::string> sizes;
  for (const json::Value &size : shape) {
    if (size.getAsInteger().value_or(0) > 0) {
      sizes.push_back(std::to_string(*size.getAsInteger()));
    } else if (const json::Object *dim = size.getAsObject()) {
      addNamedDim(*dim);
      sizes.push_back(dim->getString("dim")->str());
    } else if (!size.getAsNull()) {
      refuse("its input {} has a size that is not a positive integer", quoted(input));
    } else if (sizes.empty()) {
      sizes.emplace_back("-1");
    } else {
      dims.insert(Dims[next]);
      sizes.push_back(Dims[next++].first.str());
    }
  }
  return "[" + llvm::join(sizes, ", ") + "]";
}

/// The names in what `compile` was given, which may be a name, an object or a collection of them.
static void collectNames(const json::Value &value, std::vector<std::string> &names) {
  const json::Object *object = value.getAsObject();
  if (std::optional<StringRef> text = value.getAsString()) {
    names.push_back(quoted(*text));
  } else if (const json::Array *items = itemsOf(&value)) {
    for (const json::Value &item : *items)
      collectNames(item, names);
  } else if (object && object->getString("class_name")) {
    const json::Object *config = object->getObject("config");
    if (config && config->get("inner_optimizer"))
      return collectNames(*config->get("inner_optimizer"), names);
    StringRef name = object->getString("config").value_or(*object->getString("class_name"));
    names.push_back(quoted(name.substr(name.rfind('>') + 1)));
  } else if (object) {
    for (auto [key, item] : sortedEntries(*object))
      collectNames(*item, names);
  }
}

/// Setting these would make training the default mode, so they are only mentioned.
static std::string describeTraining(const json::Object *training) {
  std::string text;
  for (StringRef key : {"loss", "optimizer", "optimizer_config"}) {
    std::vector<std::string> names;
    if (training && training->get(key))
      collectNames(*training->get(key), names);
    if (!names.empty())
      text += fmt::format("# Compiled with the {} {}.\n", key.split('_').first,
                          llvm::join(names, ", "));
  }
  return text.empty() ? "" : text + "# Set `loss` and `optimizer` to train with the like.\n";
}

std::string Output::text(const std::string &root, const json::Object *training) const {
  std::string text = "# Imported from Keras.\n";
  for (StringRef file : imports)
    text += fmt::format("import zoo.{}\n", file);
  auto unmarked = llvm::find_if(lookalikes, [&](auto each) { return !sharedNames.contains(each); });
  if (unmarked != lookalikes.end())
    text += fmt::format("\n# Several models have a layer {}, and the file does not say that it is "
                        "shared.\n# Each has weights of its own here, as it has when Keras loads "
                        "the file.\n",
                        quoted(unmarked->first));
  if (!dims.empty())
    text += "\n# The model leaves these open. Set them here, or with -D.\n";
  for (auto [name, size] : dims)
    text += fmt::format("dim {} = {}\n", name, size);
  return text + fmt::format("\n{}scenario keras {{\nmodel = {}\nruntime = tensorflow\n{}}}\n",
                            models, root, describeTraining(training));
}

} // namespace willfit::keras
