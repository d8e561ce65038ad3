#include "Driver/EngineFlags.h"

#include "Driver/Files.h"
#include "Driver/GgufModels.h"
#include "Hub/Ollama.h"
#include "IR/Structure.h"
#include "Recipe/Yaml.h"
#include "Scenario/Secrets.h"
#include "Scenario/SettingKind.h"
#include "Serve/Commands/Reading.h"
#include "Support/Text.h"
#include "Syntax/Parser.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>

namespace willfit {

bool isPastedCommand(StringRef argument) {
  return commands::looksLikeCommand(argument) &&
         (!llvm::sys::fs::exists(argument) || argument == "llama-server");
}

void joinPastedCommand(std::vector<std::string> &arguments) {
  auto first = llvm::find(arguments, "--");
  // Else the engine's flags would be taken for willfit's, and a complaint would quote their values.
  for (auto word = arguments.begin() + 1; first - word > 1; ++word)
    if ((*word == "vllm" && word[1] == "serve") || (*word == "ollama" && word[1] == "run") ||
        (*word == "docker" && word[1] == "run") ||
        (word->ends_with("llama-server") && word[-1] != "--engine" && word[1].starts_with('-')))
      throw UsageError{
          fmt::format("put `--` before `{}`, and willfit's own flags before that", *word)};
  // After `import --script`, the words are the script's.
  if (arguments.end() - first < 3 || arguments[1] == "import" || arguments[1] == "fmt")
    return;
  std::vector<std::string> words(++first, arguments.end());
  if (!commands::startsCommand(words[0]) || llvm::sys::fs::is_directory(words[0]) ||
      (isPastedCommand(words[0]) && StringRef(words[0]).contains(' ')))
    return;
  arguments.erase(first, arguments.end());
  arguments.push_back(commands::joinWords(words));
}

static std::string withHome(StringRef path) {
  llvm::SmallString<128> expanded;
  llvm::sys::fs::expand_tilde(path, expanded);
  return expanded.str().str();
}

static llvm::json::Value jsonOfYaml(const recipe::Node &node) {
  using Kind = recipe::Node::Kind;
  llvm::json::Array items;
  llvm::json::Object members;
  for (const recipe::Entry &entry : node.entries)
    if (node.kind == Kind::List)
      items.push_back(jsonOfYaml(*entry.value));
    else if (entry.name != "<<")
      members[validUtf8(entry.name)] = jsonOfYaml(*entry.value);
  if (node.kind == Kind::List)
    return items;
  if (node.kind == Kind::Mapping)
    return members;
  if (node.kind == Kind::Null)
    return nullptr;
  if (int64_t integer = 0; llvm::to_integer(node.text, integer, 10))
    return integer;
  if (EngineOption::Value number = commands::plainValueOf(node.text);
      std::holds_alternative<double>(number))
    return std::get<double>(number);
  if (std::string word = StringRef(node.text).lower(); word == "true" || word == "false")
    return word == "true";
  return validUtf8(node.text);
}

/// As vLLM turns its `--config` file into arguments.
static std::vector<std::string> readVllmConfig(StringRef path) try {
  SourceManager sources;
  recipe::YamlFile file(sources.add(path.str(), readInput(withHome(path))));
  std::vector<std::string> words;
  for (const recipe::Entry &entry : file.root().entries) {
    llvm::json::Value value = jsonOfYaml(*entry.value);
    std::string option = "--" + entry.name;
    if (value.getAsNull() || entry.name == "<<")
      continue;
    if (value.getAsBoolean() == false)
      option = "--no-" + entry.name;
    if (value.getAsObject())
      llvm::raw_string_ostream(option) << '=' << value;
    else if (!value.getAsArray() && !value.getAsBoolean())
      option += "=" + entry.value->text;
    words.push_back(option);
    if (value.getAsArray())
      for (const recipe::Entry &item : entry.value->entries)
        words.push_back(item.value->text);
  }
  return words;
} catch (const Failure &failure) {
  throw UsageError{fmt::format("cannot read `--config {}`: {}", path, failure.message)};
}

static commands::Pasted readPasted(StringRef text) try {
  return commands::readCommand(text, readVllmConfig);
} catch (const commands::CommandError &error) {
  throw UsageError{error.message};
}

static std::string modelOfPasted(const commands::Pasted &pasted) try {
  const std::string &name = pasted.model.known("the command's model");
  if (name.empty())
    throw UsageError{"the command names no model; add one to it, or give one as an argument"};
  return name == "-" ? "./-" : withHome(name);
} catch (const commands::CommandError &error) {
  throw UsageError{error.message};
}

/// Calls `visit` with the value of `keyword`, if the code is a call that has it.
static void visitKeyword(const std::string &code, StringRef keyword,
                         function_ref<void(const ast::Expr &, const SourceFile &)> visit) {
  if (!StringRef(code).contains(keyword))
    return;
  SourceManager sources;
  Diagnostics ignored;
  ast::File owner;
  const SourceFile &source = sources.add("", code);
  const ast::Expr *call = parseExpression(source, owner, ignored);
  if (!call || !call->is(ast::ExprKind::Call))
    return;
  for (const ast::Expr *argument : call->operands)
    if (argument->is(ast::ExprKind::Keyword) && argument->text == keyword)
      return visit((*argument)[0], source);
}

/// A flag's text is quoted in diagnostics and in a sweep's rows, before it is ever evaluated.
static std::string withoutSecrets(std::string code) {
  visitKeyword(code, "other_args", [&](const ast::Expr &value, const SourceFile &source) {
    std::vector<std::string> items;
    if (value.is(ast::ExprKind::List) || value.is(ast::ExprKind::Tuple))
      for (const ast::Expr *item : value.operands) {
        if (!item->is(ast::ExprKind::String) && !item->is(ast::ExprKind::Integer) &&
            !item->is(ast::ExprKind::Real))
          return;
        items.push_back(item->text.str());
      }
    std::vector<std::string> words = commands::wordsOfOtherArgs(
        value.is(ast::ExprKind::String) ? EngineOption::Value(value.text.str()) : items);
    if (llvm::any_of(words, [](StringRef word) { return word.ends_with(commands::HiddenValue); }))
      code = std::string(source.text)
                 .replace(value.range.begin - source.base, value.range.end - value.range.begin,
                          literalOf(words));
  });
  return code;
}

std::string engineCode(StringRef value) {
  return commands::looksLikeCommand(value) ? readPasted(value).engine.text
                                           : withoutSecrets(value.str());
}

static SettingFlag engineFlag(const EngineSettings &engine) {
  return {"--engine", "engine", engine.text};
}

SettingFlag projectorFlag(StringRef path) {
  EngineSettings engine{"LlamaCpp"};
  engine.set("mmproj", path.str());
  return engineFlag(engine);
}

/// The last literal that the flags give a keyword of `engine`, as text. It is needed before there
/// is a model to evaluate them in.
static std::optional<std::string> literalIn(ArrayRef<SettingFlag> flags, StringRef keyword) {
  std::optional<std::string> literal;
  for (const SettingFlag &flag : flags) {
    if (flag.name != "engine" || !StringRef(flag.value).contains(keyword))
      continue;
    visitKeyword(engineCode(flag.value), keyword, [&](const ast::Expr &value, const SourceFile &) {
      if (value.is(ast::ExprKind::String))
        literal = value.text;
      else if (value.is(ast::ExprKind::Integer) || value.is(ast::ExprKind::Bool))
        literal = std::to_string(value.integer);
    });
  }
  return literal;
}

std::optional<std::string> projectorIn(ArrayRef<SettingFlag> flags) {
  if (literalIn(flags, "no_mmproj") == "1")
    return "";
  std::optional<std::string> path = literalIn(flags, "mmproj");
  return path ? std::optional(withHome(*path)) : std::nullopt;
}

bool mayServe(ArrayRef<SettingFlag> flags) {
  return llvm::all_of(flags, [](const SettingFlag &flag) {
    const SettingKind *kind = findSetting(flag.name);
    return flag.name == "mode" ? flag.value == nameOf(Mode::Serve)
                               : !kind || kind->actsIn(Mode::Serve);
  });
}

/// Adds the preset, and the model's own parameters, which Ollama puts before its variables.
static void addOllamaDefaults(EngineSettings &engine, StringRef name, ArrayRef<SettingFlag> flags) {
  engine.set("preset", "ollama");
  llvm::Expected<hub::OllamaModel> model = hub::findOllamaModel(name);
  // Loading it will say what is wrong.
  if (!model)
    return llvm::consumeError(model.takeError());
  if (int64_t count = 0; llvm::to_integer(literalIn(flags, "parallel").value_or(""), count))
    engine.set("parallel", count);
  bool asksLength =
      llvm::any_of(flags, [](const SettingFlag &flag) { return flag.name == LengthDim; });
  if (int64_t tokens = model->parameters["num_ctx"]; tokens > 0 && !asksLength)
    commands::setOllamaContext(engine, tokens);
  for (auto [theirs, ours] :
       {std::pair("num_batch", "batch_size"), std::pair("num_gpu", "n_gpu_layers")})
    if (auto given = model->parameters.find(theirs);
        given != model->parameters.end() && given->second >= 0)
      engine.set(ours, given->second);
  if (!model->adapters.empty())
    engine.set("lora", model->adapters);
}

void takeEngines(ModelOptions &options) {
  std::vector<commands::Pasted> pasted;
  std::vector<std::string> models;
  for (const std::string &input : options.inputs)
    if (isPastedCommand(input))
      pasted.push_back(readPasted(input));
    else
      models.push_back(input);
  // Its call goes before the other flags, so that they add to it.
  for (const SettingFlag &flag : options.settings)
    if (flag.name == "engine" && commands::looksLikeCommand(flag.value))
      pasted.push_back(readPasted(flag.value));
  llvm::erase_if(options.settings, [](const SettingFlag &flag) {
    return flag.name == "engine" && commands::looksLikeCommand(flag.value);
  });
  if (pasted.size() > 1 && !models.empty())
    throw UsageError{"a model goes with one command, not with several"};
  if (models.empty())
    llvm::transform(pasted, std::back_inserter(models), modelOfPasted);
  options.inputs = models;
  options.enginesOfInputs.resize(models.size());
  for (auto [index, model] : llvm::enumerate(models)) {
    std::optional<EngineSettings> engine;
    if (!pasted.empty())
      engine = pasted[std::min(index, pasted.size() - 1)].engine;
    if (std::optional<StringRef> name = ollamaNameOf(model);
        name && (engine ? engine->has("preset") : mayServe(options.settings)))
      addOllamaDefaults(engine ? *engine : engine.emplace(EngineSettings{"LlamaCpp"}), *name,
                        options.settings);
    if (engine)
      options.enginesOfInputs[index] = engineFlag(*engine);
  }
  auto codeOf = [](const std::optional<SettingFlag> &flag) { return flag ? flag->value : ""; };
  if (models.empty() || !llvm::all_equal(llvm::map_range(options.enginesOfInputs, codeOf)))
    return;
  if (options.enginesOfInputs[0])
    options.settings.insert(options.settings.begin(), *options.enginesOfInputs[0]);
  options.enginesOfInputs.clear();
}

} // namespace willfit
