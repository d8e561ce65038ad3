#include "Serve/Commands/Command.h"

#include "IR/Structure.h"
#include "Serve/Commands/Dialect.h"
#include "Support/Text.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Path.h>

namespace willfit::commands {
namespace {

using Strings = std::vector<std::string>;

/// `other_args`, whose variables come first.
struct OtherArgs {
  explicit OtherArgs(const EngineSettings &engine) {
    for (std::string &word : engine.strings("other_args"))
      (words.empty() && isAssignment(word) ? variables : words).push_back(std::move(word));
  }

  Strings variables;
  Strings words;
};

/// The name that the model was imported by.
struct ModelName {
  explicit ModelName(const Settings &asked) : text(asked.engine->string("model").value_or("")) {
    isOllama = text.consume_front("ollama:");
    if (isOllama || !text.consume_front("hf.co/"))
      return;
    size_t end = text.find_first_of("/:", text.find('/') + 1);
    std::tie(repository, revision) = text.take_front(end).split('@');
    (text.substr(end).starts_with(":") ? tag : file) = text.substr(end).substr(1);
  }

  /// A path that no program takes for an option.
  static std::string asPath(StringRef path) {
    return path.empty() ? "." : (path.starts_with("-") ? "./" : "") + path.str();
  }

  bool isGgufFile() const {
    return !isOllama && (text.ends_with_insensitive(".gguf") || text.contains("/sha256-"));
  }

  StringRef text;
  bool isOllama = false;
  /// These are for GGUF on the Hub.
  StringRef repository, revision, tag, file;
};

Strings vllmModelWords(const ModelName &model) {
  StringRef name = model.text;
  if (llvm::sys::path::filename(name) == "config.json")
    return {ModelName::asPath(llvm::sys::path::parent_path(name))};
  bool isOtherFormat =
      llvm::is_contained({".json", ".onnx", ".keras", ".h5", ".hdf5", ".yaml", ".yml"},
                         llvm::sys::path::extension(name).lower());
  if (name.empty() || name == "<stdin>" || name == "<model>" || model.isOllama || isOtherFormat)
    return {"MODEL"};
  auto [repository, revision] = name.split('@');
  if (!model.repository.empty()) {
    std::string whole = fmt::format("{}{}{}{}", model.repository, model.tag.empty() ? "/" : ":",
                                    model.tag, model.file);
    return model.revision.empty() ? Strings{whole}
                                  : Strings{whole, "--revision=" + model.revision.str()};
  }
  if (!revision.empty() && repository.count('/') == 1 && llvm::isAlnum(name[0]) &&
      !model.isGgufFile())
    return {repository.str(), "--revision=" + revision.str()};
  return {ModelName::asPath(name)};
}

Strings llamaModelWords(const ModelName &model) {
  if (model.repository.empty())
    return {"-m", model.isGgufFile() ? ModelName::asPath(model.text) : "MODEL.gguf"};
  if (!model.revision.empty())
    return {"-mu", fmt::format("https://huggingface.co/{}/resolve/{}/{}", model.repository,
                               model.revision, model.file)};
  if (!model.file.empty())
    return {"-hf", model.repository.str(), "-hff", model.file.str()};
  return {"-hf", model.text.str()};
}

std::string textOf(const EngineSettings &engine, StringRef option) {
  return llvm::join(engine.strings(option), ",");
}

void appendVllmOption(Strings &words, const EngineSettings &engine, const EngineOption &option) {
  std::string name = dashed(option.name);
  std::string value = textOf(engine, option.name);
  if (const bool *truth = std::get_if<bool>(&option.value))
    words.push_back("--" + (*truth ? name : negationOf(name)));
  else if (value.starts_with('-'))
    words.push_back(fmt::format("--{}={}", name, value));
  else
    words.insert(words.end(), {"--" + name, value});
}

void appendLlamaOption(Strings &words, const EngineSettings &engine, const EngineOption &option) {
  std::string name = dashed(option.name);
  std::string value = textOf(engine, option.name);
  const bool *truth = std::get_if<bool>(&option.value);
  const Spelling *known = llamaDialect().find(name);
  if (name == "mmproj" && value.starts_with("https://"))
    known = llamaDialect().find("mmproj-url");
  if (known && known->takesValue) {
    words.push_back(known->shortForm.empty() ? "--" + name : known->shortForm.str());
    words.push_back(truth ? (*truth ? "on" : "off") : value);
  } else if (!truth) {
    words.insert(words.end(), {"--" + name, value});
  } else if (*truth) {
    words.push_back("--" + name);
  } else if (!name.starts_with("no-") && llamaDialect().find(negationOf(name))) {
    words.push_back("--" + negationOf(name));
  }
}

Strings withVariables(const Strings &variables, Strings words) {
  if (!variables.empty()) {
    words.insert(words.begin(), variables.begin(), variables.end());
    words.insert(words.begin(), "env");
  }
  return words;
}

int64_t integerOr(const EngineSettings &engine, StringRef name, int64_t fallback) {
  const EngineOption *option = engine.find(name);
  const int64_t *number = option ? std::get_if<int64_t>(&option->value) : nullptr;
  return number && *number >= 0 ? *number : fallback;
}

/// The deployment's options are then only what Ollama would choose by itself.
bool isLeftToOllama(const Settings &asked) {
  return asked.batch == 1 && !asked.dims.contains(LengthDim.str()) &&
         llvm::all_of(asked.engine->options, [](const EngineOption &option) {
           return option.name == "preset" || option.name == "model";
         });
}

/// `ollama run` takes no options. Some are the server's variables, and the rest a request's.
Strings ollamaWords(const ModelName &model, const EngineSettings &engine, Strings variables) {
  std::string name = model.isOllama && !model.text.starts_with("-") ? model.text.str()
                     : model.tag.empty()                            ? "MODEL"
                                                                    : "hf.co/" + model.text.str();
  int64_t requests = std::max<int64_t>(integerOr(engine, "parallel", 1), 1);
  int64_t context = integerOr(engine, "ctx_size", 0) / requests;
  if (requests > 1)
    variables.push_back(fmt::format("OLLAMA_NUM_PARALLEL={}", requests));
  if (std::optional<bool> flash = truthOf(textOf(engine, "flash_attn")))
    variables.push_back(fmt::format("OLLAMA_FLASH_ATTENTION={:d}", *flash));
  if (engine.has("cache_type_k"))
    variables.push_back("OLLAMA_KV_CACHE_TYPE=" + textOf(engine, "cache_type_k"));
  if (!variables.empty() && context > 0)
    variables.push_back(fmt::format("OLLAMA_CONTEXT_LENGTH={}", context));
  if (!variables.empty())
    return withVariables(variables, {"ollama", "serve"});
  llvm::json::Object options;
  if (context > 0)
    options["num_ctx"] = context;
  for (auto [ours, theirs] :
       {std::pair("batch_size", "num_batch"), std::pair("n_gpu_layers", "num_gpu")})
    if (int64_t number = integerOr(engine, ours, -1); number >= 0)
      options[theirs] = number;
  if (options.empty())
    return {"ollama", "run", name};
  std::string body;
  llvm::raw_string_ostream(body) << llvm::json::Value(
      llvm::json::Object{{"model", validUtf8(name)}, {"options", std::move(options)}});
  return {"curl", "localhost:11434/api/generate", "-d", body};
}

/// The engine takes every GPU that it sees, so `gpus` has no option to stand for it.
void limitVisibleGpus(Strings &variables, int64_t count) {
  constexpr StringRef Start = "CUDA_VISIBLE_DEVICES=";
  auto isVisible = [&](StringRef each) { return each.starts_with(Start); };
  auto given = llvm::find_if(variables, isVisible);
  if (count < 1 || (given != variables.end() && llvm::count(*given, ',') + 1 == count))
    return;
  llvm::erase_if(variables, isVisible);
  variables.push_back(
      Start.str() +
      joinMapped(llvm::seq(count), [](int64_t each) { return std::to_string(each); }, ","));
}

} // namespace
} // namespace willfit::commands

namespace willfit {

std::vector<std::string> commandWords(const Settings &asked, const Deployment &deployment) {
  using namespace commands;
  const EngineSettings &engine = deployment.options;
  const Dialect &dialect = dialectOf(asked.engine->name);
  bool isVllm = &dialect == &vllmDialect();
  ModelName model(asked);
  OtherArgs others(engine);
  limitVisibleGpus(others.variables, integerOr(engine, "gpus", 0));
  if (textOf(engine, "preset") == "ollama")
    return ollamaWords(model, isLeftToOllama(asked) ? *asked.engine : engine, others.variables);
  Strings words = isVllm ? Strings{"vllm", "serve"} : Strings{"llama-server"};
  llvm::append_range(words, isVllm ? vllmModelWords(model) : llamaModelWords(model));
  for (const EngineOption &option : engine.options)
    if (dialect.takes(option.name))
      (isVllm ? appendVllmOption : appendLlamaOption)(words, engine, option);
  llvm::append_range(words, others.words);
  return withVariables(others.variables, std::move(words));
}

std::vector<std::string> doubtsOfOtherArgs(const EngineSettings &engine) {
  using namespace commands;
  const Dialect &dialect = dialectOf(engine.name);
  OtherArgs others(engine);
  std::vector<std::string> names;
  auto add = [&](StringRef name) {
    if (!llvm::is_contained(names, name))
      names.push_back(name.str());
  };
  for (StringRef variable : others.variables)
    if (StringRef name = variable.split('=').first; !isQuietVariable(name))
      add(name);
  Words words;
  for (const std::string &word : others.words)
    words.push_back({word});
  for (const Given &option : dialect.read(words))
    if (!dialect.isQuiet(option))
      add(option.name.empty() ? option.values[0].text : option.spelling());
  if (names.empty())
    return {};
  return {fmt::format("what {} {} to memory is not counted",
                      alternatives(SmallVector<StringRef>(names.begin(), names.end()), "and"),
                      names.size() == 1 ? "does" : "do")};
}

std::string spellOption(const EngineSettings &engine, StringRef option) {
  using namespace commands;
  return dialectOf(engine.name).takes(option) ? "--" + dashed(option) : option.str();
}

} // namespace willfit
