// `llama-server` and `llama-cli`, with their `LLAMA_ARG_` variables; and `ollama run`.
#include "Serve/Commands/Reading.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

namespace willfit::commands {

/// Empty unless the variable stands for an option.
static std::string optionOfVariable(StringRef variable) {
  if (!variable.consume_front("LLAMA_ARG_"))
    return "";
  variable.consume_front("ENDPOINT_");
  std::string name = llvm::StringSwitch<std::string>(variable)
                         .Case("BATCH", "batch-size")
                         .Case("UBATCH", "ubatch-size")
                         .Case("N_PARALLEL", "parallel")
                         .Case("DIO", "direct-io")
                         .Case("STATIC_PATH", "path")
                         .Case("THINK", "reasoning-format")
                         .Case("THINK_BUDGET", "reasoning-budget")
                         .Case("ROPE_SCALING_TYPE", "rope-scaling")
                         .Default(dashed(variable.lower()));
  const Spelling *known = llamaDialect().find(name);
  return known ? known->name.str() : llamaDialect().find(negationOf(name)) ? name : "";
}

namespace {

class LlamaReading {
public:
  explicit LlamaReading(const Launch &launch) : launch(launch), reading(launch, llamaDialect()) {}

  Pasted read() {
    if (launch.program == Program::LlamaCli)
      engine().set("parallel", int64_t{1});
    for (const auto &[name, value] : launch.variables)
      if (std::string option = optionOfVariable(name); !option.empty())
        add({option, {value}});
      else
        reading.addVariable(name, value);
    // Only the command's own options join one another.
    lists.clear();
    std::string previous;
    for (const Given &option : llamaDialect().read(launch.arguments)) {
      if (option.name.empty())
        refuseOperand(option.values[0], previous);
      add(option);
      previous = option.name;
    }
    if (launch.gpus == 0)
      reading.add({"device", {{"none"}}}, plainValueOf);
    else if (launch.gpus > 1 && !engine().has("gpus"))
      engine().set("gpus", *launch.gpus);
    reading.result.model = model();
    return reading.finish();
  }

private:
  EngineSettings &engine() { return reading.result.engine; }

  void add(Given option) {
    StringRef name = option.name;
    // Older builds' `-fa` has no value.
    if (name == "flash-attn" || name == "fit") {
      if (option.values.empty())
        option.values = {{"on"}};
      reading.add(option, [](StringRef text) -> EngineOption::Value {
        std::optional<bool> truth = truthOf(text);
        return truth ? EngineOption::Value(*truth) : text == "-1" ? "auto" : text.str();
      });
    } else if (llvm::is_contained({"model", "model-url", "hf-repo", "hf-file"}, name)) {
      sources[option.name] = onlyValueOf(option);
    } else if (name == "mmproj" || name == "mmproj-url" || name == "model-draft") {
      reading.add(
          {name == "mmproj-url" ? "mmproj" : option.name, {launch.outside(onlyValueOf(option))}},
          [](StringRef text) { return text.str(); });
    } else if (name == "override-tensor" || name == "lora") {
      reading.add(option, [&](StringRef text) {
        llvm::append_range(lists[option.name],
                           llvm::map_range(llvm::split(text, ','), std::mem_fn(&StringRef::str)));
        return lists[option.name];
      });
    } else if (name == "mmproj-auto") {
      engine().set("no_mmproj", !option.values.empty() && truthOf(option.values[0].text) == false);
    } else {
      reading.add(option, plainValueOf);
    }
  }

  /// With no tag, `-hf` takes the repository's default, which `latest` names.
  Word model() {
    Word repository = sources["hf-repo"];
    const Word &file = sources["hf-file"];
    if (repository.text.empty())
      return sources["model-url"].text.empty() ? launch.outside(sources["model"])
                                               : sources["model-url"];
    auto [name, tag] = StringRef(repository.text).split(':');
    return {file.text.empty() ? fmt::format("hf.co/{}:{}", name, tag.empty() ? "latest" : tag)
                              : fmt::format("hf.co/{}/{}", name, file.text),
            repository.unexpanded.empty() ? file.unexpanded : repository.unexpanded};
  }

  const Launch &launch;
  Reading reading;
  std::map<std::string, Word> sources;
  std::map<std::string, std::vector<std::string>> lists;
};

} // namespace

Pasted readLlama(const Launch &launch) { return LlamaReading(launch).read(); }

void setOllamaContext(EngineSettings &engine, int64_t tokens) {
  constexpr int64_t Most = INT32_MAX;
  const EngineOption *parallel = engine.find("parallel");
  const int64_t *requests = parallel ? std::get_if<int64_t>(&parallel->value) : nullptr;
  engine.set("ctx_size", std::clamp(tokens, -Most, Most) *
                             (requests ? std::clamp<int64_t>(*requests, 1, Most) : 1));
}

Pasted readOllama(const Launch &launch) {
  Reading reading(launch, llamaDialect());
  EngineSettings &engine = reading.result.engine;
  engine.set("preset", "ollama");
  int64_t context = 0;
  for (const auto &[name, value] : launch.variables) {
    auto text = [&, &name = name, &value = value] {
      return value.known(fmt::format("`{}`", name));
    };
    auto count = [&, &name = name] {
      int64_t number = 0;
      if (!llvm::to_integer(text(), number, 10) || number < 0)
        throw CommandError{fmt::format("`{}` must be a whole number, not `{}`", name, text())};
      return number;
    };
    if (name == "OLLAMA_CONTEXT_LENGTH") {
      context = count();
    } else if (name == "OLLAMA_NUM_PARALLEL") {
      engine.set("parallel", std::max<int64_t>(count(), 1));
    } else if (name == "OLLAMA_FLASH_ATTENTION") {
      engine.set("flash_attn", truthOf(text()).value_or(true));
    } else if (name == "OLLAMA_KV_CACHE_TYPE") {
      engine.set("cache_type_k", text());
      engine.set("cache_type_v", text());
    } else {
      reading.addVariable(name, value);
    }
  }
  if (context > 0)
    setOllamaContext(engine, context);
  if (launch.gpus == 0)
    engine.set("n_gpu_layers", int64_t{0});
  else if (launch.gpus > 1)
    engine.set("gpus", *launch.gpus);
  // The options of `ollama run`, and the prompt after the name, are the client's.
  bool isValue = false;
  for (const Word &word : launch.arguments) {
    if (!isValue && !word.text.starts_with('-')) {
      reading.result.model = {"ollama:" + word.text, word.unexpanded};
      break;
    }
    isValue = llvm::is_contained({"--format", "--keepalive", "--dimensions"}, word.text);
  }
  return reading.finish();
}

} // namespace willfit::commands
