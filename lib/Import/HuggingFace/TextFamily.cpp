#include "Import/HuggingFace/TextFamily.h"

#include "Import/HuggingFace/Families.h"
#include "Import/HuggingFace/HeadCopy.h"
#include "Ops/Python/Python.h"

namespace willfit::huggingface {

static Object entryOr(const Object &dict, StringRef key, Object fallback) {
  for (const auto &[name, value] : entriesOf(dict))
    if (name == key)
      return value;
  return fallback;
}

TextFamily readTextFamily(const Config &section, StringRef usualType) {
  std::vector<ModelFamily> families = allFamilies();
  auto family = llvm::find_if(families, [type = section.word("model_type", usualType)](
                                            const ModelFamily &each) { return each.type == type; });
  if (family == families.end())
    section.reject("model_type", "a type that the zoo has");
  auto binder = std::make_unique<Binder>(family->zooFile);
  Object classes = binder->read(family->reader.str() + "()", section);
  Object heads = python::getItem(classes, "heads");
  Object head = entryOr(heads, "ForCausalLM", entryOr(heads, "LMHeadModel", {}));
  Object names = python::getItem(classes, "names");
  Object embedding = entryOr(names, "embed_tokens", StringRef("embed_tokens"));
  if (const Sequence *pair = head.shared<Sequence>()) {
    embedding = entryOr(pair->items[1], "embed_tokens", embedding);
    head = Object(pair->items[0]);
  }
  if (!head.instance() || !head.instance()->hyperparameters.takes("tied"))
    section.reject("model_type", "the type of a causal language model");
  const Arguments &own = head.instance()->hyperparameters;
  std::vector<Object> parts{
      StringRef("backbone"),  own[BackboneName],
      StringRef("tied"),      isDefaulted(own["tied"]) ? Object(false) : own["tied"],
      StringRef("length"),    python::getItem(python::getItem(classes, "dims"), "seq"),
      StringRef("embedding"), embedding};
  return {std::move(binder), std::make_shared<Dict>(std::move(parts))};
}

} // namespace willfit::huggingface
