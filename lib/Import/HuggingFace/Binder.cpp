// A reader's signature is all that is known of a key: its default also says what the key may hold.
// "Adding a model family" in docs/architecture.md has the table.
#include "Import/HuggingFace/Binder.h"

#include "Import/HuggingFace/TextFamily.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::huggingface {

using ast::ExprKind;

const ast::Expr *defaultOf(const Function &model, size_t index) {
  const ast::Expr &formal = *model.syntax->exprs[index];
  return formal.is(ExprKind::Keyword) ? &formal[0] : nullptr;
}

bool callsReader(const ast::Expr &fallback) {
  return fallback.is(ExprKind::Call) && fallback[0].is(ExprKind::Call);
}

struct Binder::KeyKind {
  KeyKind(const Function &model, size_t index) : example(defaultOf(model, index)) {
    for (; example && example->is(ExprKind::Binary); example = &(*example)[0])
      ((*example)[1].is(ExprKind::None)     ? mayBeNull
       : (*example)[1].is(ExprKind::String) ? mayBeLetters
                                            : mayBeZero) = true;
    if (!example)
      return;
    mayBeNull |= example->is(ExprKind::None);
    mayBeZero |= example->is(ExprKind::Integer) && example->integer == 0;
    for (size_t earlier = 0; earlier < index; ++earlier)
      if (example->is(ExprKind::Name) && example->text == model.hyperparameters[earlier].name) {
        *this = KeyKind(model, earlier);
        original = model.hyperparameters[earlier].name;
        return;
      }
  }

  /// A value of the key's type; null for a size that the config must state.
  const ast::Expr *example;
  bool mayBeNull = false;
  bool mayBeZero = false;
  /// A list may be given as a string, with a character for each item.
  bool mayBeLetters = false;
  /// The key that this is a second name for, if any.
  StringRef original;
};

Binder::Binder(StringRef zooFile)
    : usedFiles{zooFile}, workspace(noFiles, {}, sources, diagnostics),
      run(workspace.program, settings, sizes, nullptr) {
  workspace.zooReading = ZooReading::UsedSignatures;
  workspace.load("config", fmt::format("import zoo.{}", zooFile));
}

Object Binder::word(StringRef text) {
  constexpr size_t Longest = 100;
  return run.module.strings.save(printable(validUtf8(text.take_front(Longest))));
}

Object Binder::fromJson(const llvm::json::Value &value) {
  std::vector<Object> items;
  if (const llvm::json::Array *array = value.getAsArray()) {
    for (const llvm::json::Value &item : *array)
      items.push_back(fromJson(item));
    return Object::list(std::move(items));
  }
  if (const llvm::json::Object *object = value.getAsObject()) {
    for (const auto &[key, item] : *object)
      llvm::append_values(items, word(key), fromJson(item));
    return std::make_shared<Dict>(std::move(items));
  }
  if (std::optional<StringRef> text = value.getAsString())
    return word(*text);
  if (std::optional<bool> truth = value.getAsBoolean())
    return *truth;
  if (std::optional<int64_t> integer = value.getAsInteger())
    return *integer;
  std::optional<double> number = value.getAsNumber();
  return number ? Object(*number) : None();
}

Object Binder::readInner(const Config &section, StringRef usualType) {
  TextFamily family = readTextFamily(section, usualType);
  llvm::append_range(usedFiles, family.binder->files());
  for (const std::string &note : family.binder->notes())
    run.evaluator.builder.addCaveat(note);
  for (const std::string &doubt : family.binder->doubts())
    run.evaluator.builder.addDoubt(doubt);
  for (const auto &output : family.binder->outputs)
    outputs.try_emplace(output.first(), output.second);
  innerBinders.push_back(std::move(family.binder));
  return family.parts;
}

std::optional<Object> Binder::readKey(StringRef key, const KeyKind &kind, const Config &config) {
  if (!kind.example)
    return config.size(key, 0);
  const ast::Expr &example = *kind.example;
  if (callsReader(example))
    return bindAndRun(textOf(example[0]), config);
  if (example.is(ExprKind::Call) && example[0].text == TextFamilyMarker)
    return readInner(config.section(key), example[1].text);
  if (example.is(ExprKind::Call) && (kind.original.empty() || config.has(key)))
    return bindAndRun(textOf(example), config.section(key));
  if (config.isNull(key) && kind.original.empty() && kind.mayBeNull)
    return None();
  // Null is false for a flag and wrong for a size; for the rest, it is as good as absent.
  bool isSize = example.is(ExprKind::Integer) || example.is(ExprKind::Tuple);
  bool readsNull = example.is(ExprKind::Bool) || (isSize && kind.original.empty());
  if (!config.has(key) && !(readsNull && config.isNull(key)))
    return std::nullopt;
  switch (example.kind) {
  case ExprKind::Bool:
    return config.flag(key, false);
  case ExprKind::String:
    return word(config.word(key, ""));
  case ExprKind::Real:
    return example.real < 1 && !kind.mayBeNull ? config.fraction(key) : config.number(key);
  case ExprKind::Tuple:
    return Object::tupleOf(config.extent(key, 1));
  case ExprKind::List:
    if (kind.mayBeZero && config[key].getAsInteger())
      return Object::list({fromJson(config[key])});
    if (std::optional<StringRef> text = config[key].getAsString(); text && kind.mayBeLetters) {
      std::vector<Object> letters;
      for (const char &letter : *text)
        letters.push_back(word({&letter, 1}));
      return Object::list(std::move(letters));
    }
    if (!config[key].getAsArray())
      config.reject(key, "a list");
    return fromJson(config[key]);
  case ExprKind::Unary:
    return config.size(key, 1, -1);
  case ExprKind::Dict:
    if (!config[key].getAsObject())
      config.reject(key, "an object");
    return fromJson(config[key]);
  default:
    return config.size(key, 1, kind.mayBeZero ? 0 : 1);
  }
}

void Binder::refuseOnError(const llvm::StringMap<std::string> &spellings) {
  for (Diagnostics *found : {&diagnostics, &run.diagnostics}) {
    if (!found->hasErrors())
      continue;
    // A reader goes on after an error, so only the first that was raised is to be trusted.
    bool isPastFirst = false;
    found->removeIf([&](const Diagnostic &each) {
      return !each.isError() || std::exchange(isPastFirst, true);
    });
    Diagnostic error = found->sorted().front();
    if (error.id != Diag::RequireFailed)
      refuse("{}: {}", sources.describe(error.range), error.message);
    auto spell = [&](StringRef part) {
      auto spelling = spellings.find(part);
      return spelling == spellings.end() ? part.str() : spelling->second;
    };
    refuse("{}", joinMapped(llvm::split(error.message, '`'), spell, "`"));
  }
}

Object Binder::bindAndRun(StringRef reader, const Config &config) {
  const Function *code = workspace.lowerFlag("reader", sources.add("reader", reader));
  Instance *instance = code ? run.evaluator.evaluate(*code).instance() : nullptr;
  refuseOnError({});
  if (!instance || !instance->model)
    refuse("the zoo's `{}` is not a model", reader);
  llvm::StringMap<std::string> spellings;
  ArrayRef<Formal> formals = instance->model->hyperparameters;
  std::vector<KeyKind> kinds;
  for (auto [index, formal] : llvm::enumerate(formals)) {
    const KeyKind &kind = kinds.emplace_back(*instance->model, index);
    if (!kind.original.empty() && config.has(formal.name))
      spellings[kind.original] = config.pathTo(formal.name);
  }
  for (auto [formal, kind, value] : llvm::zip(formals, kinds, instance->hyperparameters.values)) {
    // A reader's argument replaces a key's default. Where there is none, it is no key.
    if (!kind.example && !isDefaulted(value))
      continue;
    // A key may be null if its second name is stated.
    bool isOverridden = !spellings.try_emplace(formal.name, config.pathTo(formal.name)).second;
    if (isOverridden && config.isNull(formal.name))
      continue;
    if (std::optional<Object> stated = readKey(formal.name, kind, config))
      value = *stated;
  }
  Object output = run.evaluator.layers.applyAt(*instance, {}, code->range);
  refuseOnError(spellings);
  if (Object &first = outputs[instance->model->name]; first.is<None>())
    first = output;
  return output;
}

Object Binder::read(StringRef reader, const Config &config) {
  Object output;
  run.evaluator.withinLimits([&] { output = bindAndRun(reader, config); });
  refuseOnError({});
  return output;
}

} // namespace willfit::huggingface
