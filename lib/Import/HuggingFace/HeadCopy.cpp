#include "Import/HuggingFace/HeadCopy.h"

#include "Import/HuggingFace/Construction.h"
#include "Import/Names.h"
#include "Support/Text.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>

namespace willfit::huggingface {

/// The arguments that are written as the name of their hyperparameter.
using PassedOn = ArrayRef<const Object *>;

static std::string writeValue(const Object &value, PassedOn passedOn) {
  auto write = [&](const Object &item) { return writeValue(item, passedOn); };
  if (const Instance *layer = value.instance()) {
    Construction call{layer->typeName()};
    const Arguments &own = layer->hyperparameters;
    for (auto [formal, argument] : llvm::zip(own.signature->parameters, own.values))
      if (!isDefaulted(argument))
        call.setText(formal.name,
                     llvm::is_contained(passedOn, &argument) ? formal.name.str() : write(argument));
    return call.str();
  }
  if (const Sequence *sequence = value.shared<Sequence>()) {
    std::string items = joinMapped(sequence->items, write);
    return sequence->isList ? "[" + items + "]"
                            : "(" + items + (sequence->items.size() == 1 ? ",)" : ")");
  }
  if (const Dict *dict = value.shared<Dict>()) {
    auto writeEntry = [&](size_t index) {
      return write(dict->items[2 * index]) + ": " + write(dict->items[2 * index + 1]);
    };
    return "{" + joinMapped(llvm::seq(dict->items.size() / 2), writeEntry) + "}";
  }
  if (const Real *real = value.get<Real>())
    return literal(real->value);
  return value.is<StringRef>() ? stringLiteral(value.string("")) : value.repr();
}

std::string writeValue(const Object &value) { return writeValue(value, {}); }

/// A backbone that joins several has the sizes of the first.
static const Object *findArgument(const Object &backbone, StringRef name) {
  if (!backbone.instance())
    return nullptr;
  const Arguments &own = backbone.instance()->hyperparameters;
  if (own.takes(name))
    return isDefaulted(own[name]) ? nullptr : &own[name];
  return own.values.empty() ? nullptr : findArgument(own.values.front(), name);
}

/// Strings and comments stay as they are.
static std::string renameIn(StringRef line, const llvm::StringMap<std::string> &renamed) {
  auto isInName = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  std::string result;
  while (!line.empty()) {
    StringRef token = line.starts_with("#")    ? line
                      : line.starts_with("\"") ? line.take_front(line.find('"', 1) + 1)
                                               : line.take_while(isInName);
    if (token.empty())
      token = line.take_front();
    auto found = renamed.find(token);
    result += found == renamed.end() ? token : StringRef(found->second);
    line = line.drop_front(token.size());
  }
  return result;
}

std::string copyHead(const Instance &head, StringRef name, llvm::StringMap<std::string> renamed,
                     ArrayRef<std::string> statements, Binder &binder, const Config &config) {
  const Function &model = *head.model;
  const Arguments &given = head.hyperparameters;
  Object backbone = given.takes(BackboneName) ? given[BackboneName] : Object();
  Construction signature{name};
  std::vector<const Object *> passedOn;
  for (auto [index, formal] : llvm::enumerate(model.hyperparameters)) {
    if (formal.name == BackboneName)
      continue;
    const ast::Expr *fallback = defaultOf(model, index);
    std::string text;
    if (!isDefaulted(given.values[index])) {
      text = writeValue(given.values[index]);
    } else if (callsReader(*fallback)) {
      text = writeValue(binder.read(binder.textOf((*fallback)[0]), config));
    } else if (fallback->is(ast::ExprKind::Attribute) && (*fallback)[0].text == BackboneName) {
      const Object *argument = passedOn.emplace_back(findArgument(backbone, formal.name));
      if (!argument)
        refuse("the zoo's `{}` is given a backbone with no `{}`", model.name, formal.name);
      text = writeValue(*argument);
    } else {
      text = binder.textOf(*fallback).str();
    }
    signature.setText(formal.name, text);
  }
  renamed[BackboneName] = writeValue(backbone, passedOn);

  std::vector<ZooModel> models = zooModelsIn(model.file->text);
  StringRef body =
      llvm::find_if(models, [&](const ZooModel &each) { return each.name == model.name; })->body;
  std::string text = fmt::format("model {} {{\n", signature.str());
  for (StringRef line : llvm::split(body.rtrim(), '\n')) {
    if (!line.starts_with("  input "))
      for (const std::string &statement : std::exchange(statements, {}))
        text += fmt::format("  {}\n", statement);
    text += renameIn(line, renamed) + '\n';
  }
  return text + "}\n";
}

} // namespace willfit::huggingface
