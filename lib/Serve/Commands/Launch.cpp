#include "Serve/Commands/Launch.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Regex.h>

namespace willfit::commands {

static StringRef programNameOf(StringRef word) {
  StringRef name = word.substr(word.find_last_of("/\\") + 1);
  name.consume_back_insensitive(".exe");
  return name;
}

/// What may stand before a program and leaves its arguments alone.
static bool isWrapper(StringRef word) {
  static const llvm::Regex Interpreter("^!?python[0-9.]*$");
  if (Interpreter.match(programNameOf(word)))
    return true;
  return llvm::is_contained({"$", "%", "sudo", "env", "export", "nohup", "exec", "time", "setsid",
                             "uv", "uvx", "poetry", "pixi", "conda", "numactl", "taskset", "nice",
                             "srun"},
                            programNameOf(word));
}

static bool isContainerTool(StringRef word) {
  return llvm::is_contained({"docker", "podman", "nerdctl"}, programNameOf(word));
}

static std::optional<Program> programOf(StringRef word) {
  StringRef name = programNameOf(word.ltrim('!'));
  if (name == "vllm" || name.starts_with("vllm.entrypoints."))
    return Program::Vllm;
  if (name == "llama-server")
    return Program::LlamaServer;
  if (llvm::is_contained({"llama-cli", "llama-completion", "llama-mtmd-cli"}, name))
    return Program::LlamaCli;
  return name == "ollama" ? std::optional(Program::Ollama) : std::nullopt;
}

bool startsCommand(StringRef word) {
  return isAssignment(word) || isWrapper(word) || isContainerTool(word) || programOf(word);
}

bool looksLikeCommand(StringRef text) {
  SmallVector<StringRef> words;
  std::string plain = plainText(text.take_front(MostCommandBytes));
  llvm::SplitString(plain, words, " \t\n'\"");
  if (words.empty() || (words[0].contains('(') && !isAssignment(words[0])))
    return false;
  if (words.size() == 1)
    return words[0] == "llama-server";
  // Another program's command is one too, so that its error does not quote its secrets.
  return startsCommand(words[0]) || llvm::any_of(llvm::drop_begin(words), [](StringRef word) {
           return programOf(word) || (word.size() > 1 && word[0] == '-');
         });
}

Word Launch::outside(const Word &path) const {
  const std::pair<std::string, Word> *deepest = nullptr;
  for (const auto &mount : mounts)
    if (StringRef(path.text + "/").starts_with(mount.first + "/") &&
        (!deepest || mount.first.size() > deepest->first.size()))
      deepest = &mount;
  if (!deepest || !path.unexpanded.empty())
    return path;
  return {deepest->second.text + path.text.substr(deepest->first.size()),
          deepest->second.unexpanded};
}

static void assign(Launch &launch, const Word &word) {
  auto [name, value] = StringRef(word.text).split('=');
  if (isAssignment(word.text))
    launch.variables[name.str()] = {value.str(), word.unexpanded};
}

static int64_t countDevices(StringRef list) {
  return list.empty() || list == "-1" ? 0 : static_cast<int64_t>(list.trim(',').count(',')) + 1;
}

static void readContainerOption(Launch &launch, StringRef name, const Word &value) {
  StringRef text = StringRef(value.text).trim('"');
  if (name == "-e" || name == "--env") {
    assign(launch, value);
  } else if (name == "-v" || name == "--volume") {
    auto [source, target] = text.split(":/");
    if (!target.empty())
      launch.mounts.emplace_back("/" + target.split(':').first.rtrim('/').str(),
                                 Word{source.str(), value.unexpanded});
  } else if (name == "--gpus" && value.unexpanded.empty()) {
    if (int64_t count = 0; llvm::to_integer(text, count, 10) && count >= 0)
      launch.gpus = count;
    else if (text.consume_front("device="))
      launch.gpus = countDevices(text);
  } else if (name == "--env-file") {
    throw CommandError{"willfit does not read `--env-file`; give the engine's variables with `-e`"};
  }
}

static bool isContainerSwitch(StringRef name) {
  return llvm::is_contained({"--rm", "--detach", "--interactive", "--tty", "--privileged", "--init",
                             "--read-only", "--quiet", "--publish-all", "--replace"},
                            name) ||
         name.drop_front().find_first_not_of("ditPq") == StringRef::npos;
}

static void takeArguments(Launch &launch, Program program, ArrayRef<Word> words) {
  launch.program = program;
  launch.arguments = words;
}

/// `words[0]` names the program.
static void readProgram(Launch &launch, Program program, ArrayRef<Word> words) {
  StringRef name = programNameOf(StringRef(words[0].text).ltrim('!'));
  StringRef verb = name == "vllm" ? "serve" : name == "ollama" ? "run" : "";
  words = words.drop_front();
  if (name == "ollama" && !words.empty() && words[0].text == "serve")
    return takeArguments(launch, program, {});
  if (!verb.empty() && (words.empty() || words[0].text != verb))
    throw CommandError{fmt::format("of `{0}`'s commands, willfit reads `{0} {1}`", name, verb)};
  takeArguments(launch, program, words.drop_front(verb.empty() ? 0 : 1));
}

static bool readPlain(Launch &launch, ArrayRef<Word> words);

static bool readContainer(Launch &launch, ArrayRef<Word> words) {
  words =
      words.drop_until([](const Word &word) { return word.text == "run" || word.text == "exec"; });
  if (words.empty())
    return false;
  // The shell's variables do not enter a container.
  launch.variables.clear();
  std::optional<Word> entry;
  for (words = words.drop_front(); !words.empty() && words[0].text.starts_with('-');) {
    const Word &option = words.consume_front();
    auto [name, joined] = StringRef(option.text).split('=');
    if (isContainerSwitch(name) || words.empty())
      continue;
    Word value = name.size() < option.text.size() ? Word{joined.str(), option.unexpanded}
                                                  : words.consume_front();
    readContainerOption(launch, name, value);
    if (name == "--entrypoint")
      entry = value;
  }
  if (words.empty())
    return false;
  StringRef image = words.consume_front().text;
  StringRef tag = programNameOf(image).split('@').first.split(':').second;
  bool isVllm = image.contains("vllm");
  bool isLlama = image.contains("llama.cpp");
  if (SmallVector<StringRef> match;
      (isVllm && llvm::Regex("^v?(0\\.[0-9]+(\\.[0-9]+)?)").match(tag, &match)) ||
      (isLlama && llvm::Regex("-(b[0-9]+)$").match(tag, &match)))
    launch.version = match[1];
  Words inner(words);
  if (entry && !entry->text.empty())
    inner.insert(inner.begin(), *entry);
  if (readPlain(launch, inner))
    return true;
  if (entry || (!isVllm && !isLlama))
    return false;
  bool isCli = tag.starts_with("light");
  if (tag.starts_with("full") && !words.empty())
    isCli = !llvm::is_contained({"--server", "-s"}, StringRef(words.consume_front().text));
  takeArguments(launch,
                isVllm  ? Program::Vllm
                : isCli ? Program::LlamaCli
                        : Program::LlamaServer,
                words);
  return true;
}

/// A wrapper's own options are passed over, as are Python's.
static ArrayRef<Word> skipToProgram(Launch &launch, ArrayRef<Word> words) {
  bool isWrapped = false;
  for (; !words.empty(); words = words.drop_front()) {
    StringRef text = words[0].text;
    if (isAssignment(text))
      assign(launch, words[0]);
    else if (programOf(text) || isContainerTool(text))
      return words;
    else if (isWrapper(text) || text.ends_with("$"))
      isWrapped |= !text.ends_with("$");
    else if (!isWrapped)
      break;
  }
  return {};
}

static bool readPlain(Launch &launch, ArrayRef<Word> words) {
  words = skipToProgram(launch, words);
  std::optional<Program> program = words.empty() ? std::nullopt : programOf(words[0].text);
  if (program)
    readProgram(launch, *program, words);
  return program.has_value();
}

Launch findLaunch(StringRef text) {
  Launch launch;
  std::optional<Launch> found;
  for (const Words &all : splitCommands(text)) {
    ArrayRef<Word> words = skipToProgram(launch, all);
    if (words.empty() ||
        !(isContainerTool(words[0].text) ? readContainer(launch, words) : readPlain(launch, words)))
      continue;
    // `ollama serve` and then `ollama run` are one launch.
    if (found && (found->program != Program::Ollama || launch.program != Program::Ollama ||
                  !found->arguments.empty()))
      throw CommandError{"the command starts an engine twice; give one at a time"};
    found = launch;
  }
  if (!found)
    throw CommandError{"this is neither a model nor a command that willfit reads: `vllm serve`, "
                       "`llama-server`, `llama-cli` or `ollama run`, in `docker run` or not"};
  if (auto visible = found->variables.find("CUDA_VISIBLE_DEVICES");
      visible != found->variables.end())
    found->gpus = countDevices(visible->second.known("`CUDA_VISIBLE_DEVICES`"));
  return *found;
}

} // namespace willfit::commands
