// What may be typed at the cursor. The editor narrows the list down by the word so far.
#include "Frontend/Zoo.h"
#include "Scenario/ScenarioNames.h"
#include "Scenario/SettingKind.h"
#include "Server/Cursor.h"
#include "Server/Features.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::server {
namespace {

class Completer {
public:
  Completer(Snapshot &snapshot, const Cursor &cursor) : snapshot(snapshot), cursor(cursor) {}

  void run() {
    StringRef before = cursor.before.rtrim();
    StringRef setting = cursor.isInScenario ? before.split('=').first.rtrim() : "";
    const SettingKind *kind = findSetting(setting);
    bool takesDevice = kind && kind->type.names == SettingNames::Devices;
    if (cursor.isInComment || (!cursor.isInString && startsWithDigit(cursor.word) && !takesDevice))
      return;
    // Editors ask at a closing quote as they do at an opening one.
    if (!cursor.isInString && (cursor.before.ends_with("\"") || cursor.before.ends_with("'")))
      return;
    if (!cursor.declaration && (before == "import" || before.starts_with("import ")))
      return imports();
    if (before.empty() && !cursor.declaration)
      return keywords({"import", "const", "dim", "model", "step", "scenario"});
    if (before.empty() && cursor.isInScenario)
      return settings();
    if (kind && kind->type.form == SettingForm::Text && before.contains('=') && values(kind->type))
      return;
    if (before.ends_with(".") && !cursor.isInString)
      return members(trailingName(before).drop_back());
    arguments();
    if (cursor.isInString || llvm::is_contained({"model", "step", "scenario", "const", "dim",
                                                 "input", "layer", "param", "buffer"},
                                                before))
      return;
    if (before.ends_with(":") && cursor.brackets.empty())
      return dtypes();
    if (before.empty() && !isInStep())
      keywords({"input", "output"});
    if (before.empty())
      keywords({"layer", "param", "buffer", "require", "probe", "del", "for", "if", "elif", "else",
                "with", "break", "continue", "pass"});
    if (!kind || !cursor.brackets.empty() || !settingExpression(kind->type))
      names();
  }

  std::vector<Completion> items;

private:
  bool startsWithDigit(SourceRange range) const {
    StringRef text = snapshot.sources.text(range);
    return !text.empty() && llvm::isDigit(text.front());
  }

  /// The first of a name hides the rest, as it does in the language.
  void add(Completion item) {
    if (offered.insert(item.label).second)
      items.push_back(std::move(item));
  }

  void keywords(ArrayRef<StringRef> words) {
    for (StringRef word : words)
      add({word.str(), CompletionKind::Keyword});
  }

  void addString(StringRef text, std::string detail = "") {
    add({text.str(), CompletionKind::Value, std::move(detail), "",
         cursor.isInString ? "" : fmt::format("\"{}\"", text)});
  }

  void addBuiltin(StringRef name, const Object &value) {
    if (const auto *kind = value.get<const LayerKind *>())
      add({name.str(), CompletionKind::Layer, (*kind)->signature.text.str(),
           (*kind)->family->description.str()});
    else if (const auto *function = value.get<const Builtin *>())
      add({name.str(), CompletionKind::Function, (*function)->signature.text.str(),
           (*function)->family->description.str()});
    else
      add({name.str(), value.is<Namespace>() ? CompletionKind::Module : CompletionKind::Constant});
  }

  void dtypes() {
    for (const DTypeInfo &dtype : allDTypes())
      add({dtype.name.str(), CompletionKind::Constant, "torch." + dtype.torchName.str()});
  }

  void imports() {
    bool hasPrefix = cursor.before.ends_with("zoo.");
    if (hasPrefix || cursor.before.rtrim() == "import")
      for (const ZooFile &file : zooFiles())
        add({(hasPrefix ? "" : "zoo.") + file.name.str(), CompletionKind::Module});
  }

  void settings() {
    for (const ast::Stmt &line : cursor.declaration->body)
      if (line.kind == ast::StmtKind::Assign && !line.range.contains(cursor.word))
        offered.insert(line.exprs[0]->text);
    for (const SettingKind &kind : settingKinds())
      add({kind.name.str(), CompletionKind::Setting, kind.type.placeholder, kind.summary(),
           kind.name.str() + " = "});
    for (const Function *dim : snapshot.workspace.program.dims)
      add({dim->name.str(), CompletionKind::Setting,
           snapshot.sources.text(dim->syntax->range).str(), "", dim->name.str() + " = "});
  }

  /// False if the setting takes any number, which may be a constant.
  bool values(const SettingType &type) {
    if (type.names == SettingNames::Devices) {
      for (const Device &device : snapshot.workspace.devices.all())
        addString(device.name,
                  fmt::format("{}, {}", device.product, formatBytes(device.capacityBytes)));
      addString("local", "this machine's GPU");
    } else if (type.names == SettingNames::Selectors) {
      addString("blocks", "the repeated blocks");
      for (const Entity &entity : snapshot.names().entities)
        if (entity.kind == NameKind::Model || entity.kind == NameKind::Layer)
          addString(entity.name, entity.kind == NameKind::Model ? "model" : "layer");
    }
    for (StringRef word : type.words)
      add({word.str(), CompletionKind::Value});
    return !items.empty() || cursor.isInString;
  }

  /// False unless the setting takes one of a few calls.
  bool settingExpression(const SettingType &type) {
    if (type.names == SettingNames::Models)
      declarations(true);
    if (type.isCall) {
      for (const LayerKind &kind : Registry::get().layers())
        if (type.isCall(kind.signature))
          addBuiltin(kind.name(), &kind);
      for (const Builtin &function : Registry::get().functions())
        if (type.isCall(function.signature))
          addBuiltin(function.name(), &function);
    }
    return !items.empty();
  }

  void members(StringRef base) {
    const Registry &registry = Registry::get();
    const Entity *local = cursor.model ? snapshot.names().findLocal(*cursor.model, base) : nullptr;
    if (!base.empty() && llvm::isDigit(base.front()))
      return;
    if (local && local->holds) {
      layerMembers(local->holds);
    } else if (std::optional<Namespace> space = findNamespace(base)) {
      registry.forEachName([&](StringRef name) {
        if (std::optional<Object> found = registry.findIn(*space, name))
          addBuiltin(name, *found);
      });
    } else {
      for (const Builtin &function : registry.functions())
        if ((function.scopes & (Method | Property)) && isOffered(function))
          addBuiltin(function.name(), &function);
      addMethodsOfStep({"step", "zero_grad"});
    }
  }

  bool isInStep() const { return cursor.model && cursor.model->isStep; }
  bool isOffered(const Builtin &function) const {
    return isInStep() || !(function.scopes & OfStep);
  }

  void addMethodsOfStep(ArrayRef<StringRef> methods) {
    for (StringRef method : isInStep() ? methods : ArrayRef<StringRef>())
      add({method.str(), CompletionKind::Function});
  }

  void layerMembers(LayerType type) {
    for (const Entity &entity : snapshot.names().entities)
      if (type.model && entity.function == type.model &&
          llvm::is_contained({NameKind::Hyperparameter, NameKind::Layer, NameKind::Weight},
                             entity.kind))
        add({entity.name.str(), CompletionKind::Variable});
    if (type.kind) {
      for (const Parameter &parameter : type.kind->signature.parameters)
        add({parameter.name.str(), CompletionKind::Variable});
      if (type.kind->declare)
        add({"weight", CompletionKind::Variable});
    }
    for (StringRef method : {"eval", "train", "to", "requires_grad_"})
      add({method.str(), CompletionKind::Function});
    addMethodsOfStep({"parameters", "zero_grad"});
  }

  void arguments() {
    std::optional<ActiveCall> call = findActiveCall(snapshot, cursor);
    if (!call || call->bracket != &cursor.brackets.back())
      return;
    ArrayRef<CallParameter> parameters = call->callable.parameters;
    if (call->parameter < parameters.size())
      for (StringRef word : parameters[call->parameter].words)
        addString(word);
    if (cursor.isInString || !call->bracket->keyword.empty())
      return;
    for (const CallParameter &each : parameters.drop_front(call->taken))
      if (!each.isVariadic && !llvm::is_contained(call->bracket->keywords, each.name))
        add({each.name.str() + "=", CompletionKind::Argument,
             call->callable.label.substr(each.begin, each.end - each.begin)});
  }

  void declarations(bool onlyModels) {
    for (const auto &[name, functions] : snapshot.workspace.mainUnit().names) {
      const Function &function = *functions.front();
      bool isModel = function.kind == Function::Kind::Model;
      if (isModel || !onlyModels)
        add({name.str(), isModel ? CompletionKind::Layer : CompletionKind::Constant,
             snapshot.sources.text(function.syntax->range).str(),
             snapshot.commentAbove(function.range)});
    }
  }

  void names() {
    for (const Entity &entity : snapshot.names().entities)
      if (entity.isLocal() && entity.function == cursor.model &&
          !entity.declarations.front().contains(cursor.word))
        add({entity.name.str(), CompletionKind::Variable});
    declarations(false);
    for (const ScenarioName &special : scenarioNames())
      add({special.name.str(), CompletionKind::Constant});
    for (StringRef constant : {"True", "False", "None"})
      add({constant.str(), CompletionKind::Constant});
    Registry::get().forEachName([&](StringRef name) {
      if (std::optional<Object> found = Registry::get().findBare(name))
        addBuiltin(name, *found);
    });
  }

  Snapshot &snapshot;
  const Cursor &cursor;
  llvm::StringSet<> offered;
};

} // namespace

Completions findCompletions(Snapshot &snapshot, uint32_t offset) {
  Cursor cursor(snapshot, offset);
  Completer completer(snapshot, cursor);
  completer.run();
  llvm::sort(completer.items, [](const Completion &a, const Completion &b) {
    return std::tie(a.kind, a.label) < std::tie(b.kind, b.label);
  });
  return {cursor.word, std::move(completer.items)};
}

} // namespace willfit::server
