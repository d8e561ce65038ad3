#include "Driver/CommandLine.h"

#include "Support/Text.h"

#include <llvm/Support/Process.h>

namespace willfit {

namespace cl = llvm::cl;

const FlagList &CommandLine::operands(StringRef placeholder) {
  return lists.emplace_back(cl::Positional, cl::desc(keep(placeholder)), cl::sub(command));
}

const Flag &CommandLine::flag(StringRef name, StringRef placeholder, StringRef help,
                              StringRef fallback) {
  return flags.emplace_back(keep(name), cl::value_desc(keep(placeholder)), cl::desc(keep(help)),
                            cl::init(fallback.str()), cl::sub(command), cl::cat(general));
}

FlagList &CommandLine::listUnder(cl::OptionCategory &heading, StringRef name, StringRef placeholder,
                                 StringRef help) {
  return lists.emplace_back(keep(name), name.size() == 1 ? cl::Prefix : cl::NormalFormatting,
                            cl::value_desc(keep(placeholder)), cl::desc(keep(help)),
                            cl::sub(command), cl::cat(heading));
}

const FlagList &CommandLine::list(StringRef name, StringRef placeholder, StringRef help) {
  return listUnder(general, name, placeholder, help);
}

const FlagList &CommandLine::setting(StringRef name, StringRef placeholder, StringRef help) {
  return listUnder(scenarioSettings, name, placeholder, help);
}

const Switch &CommandLine::toggle(StringRef name, StringRef help) {
  return switches.emplace_back(keep(name), help.empty() ? cl::ReallyHidden : cl::NotHidden,
                               cl::desc(keep(help)), cl::sub(command), cl::cat(general));
}

void CommandLine::offerColour() {
  colour = &flag("color", "auto|always|never", "When to use colour", "auto");
}

void CommandLine::parse(ArrayRef<const char *> arguments) {
  cl::SetVersionPrinter([this](raw_ostream &out) { out << "willfit " << version << '\n'; });
  cl::HideUnrelatedOptions({&general, &scenarioSettings}, command);
  if (!cl::ParseCommandLineOptions(
          static_cast<int>(arguments.size()), arguments.data(),
          "willfit tells how much memory a neural network needs, without running it.\n"
          "MODEL is a .wf file, `-` for standard input, zoo:NAME, a Hugging Face config.json,\n"
          "a Keras, ONNX or GGUF model, a name on the Hub or in Ollama, a fine-tuning recipe,\n"
          "or a serving command.\n",
          &llvm::errs()))
    throw UsageError();

  enum : uint8_t { Auto, Always, Never };
  size_t when = colour ? choose(*colour, {"auto", "always", "never"}) : size_t{Auto};
  bool isForbidden = !llvm::sys::Process::GetEnv("NO_COLOR").value_or("").empty() ||
                     llvm::sys::Process::GetEnv("TERM") == "dumb";
  for (raw_ostream *stream : {&llvm::outs(), &llvm::errs()})
    stream->enable_colors(when == Always ||
                          (when == Auto && !isForbidden && stream->is_displayed()));
}

void CommandLine::requireAtMostOne(ArrayRef<std::string> inputs) const {
  if (inputs.size() > 1)
    throw UsageError{fmt::format("`{}` takes one argument, but `{}` follows `{}`",
                                 command.getName(), inputs[1], inputs[0])};
}

void CommandLine::requireModel(ArrayRef<std::string> inputs) const {
  if (inputs.empty())
    throw UsageError{
        fmt::format("`{}` needs a model: a .wf file, `-` or zoo:NAME", command.getName())};
}

size_t choose(const Flag &flag, ArrayRef<StringRef> words) {
  const StringRef *found =
      llvm::find_if(words, [&](StringRef word) { return word.equals_insensitive(flag); });
  if (found == words.end())
    throw UsageError{fmt::format("`--{}` must be {}, not `{}`", flag.ArgStr, alternatives(words),
                                 flag.getValue())};
  return found - words.begin();
}

} // namespace willfit
