// `willfit import`: a model of another format, in the language.
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Importing.h"
#include "Driver/Session.h"
#include "Driver/TorchImport.h"

namespace willfit {
namespace {

struct ImportCommand : Command {
  using Command::Command;

  const FlagList &inputs = line.operands("MODEL");
  OutputFlag outputFlag{line};
  const Flag &torch = line.flag("torch", "MODULE:EXPRESSION",
                                "Run this Python code, and trace the module that it gives");
  const FlagList &inputTypes =
      line.list("input", "[NAME=]TYPE", "An input for --torch, such as f32[-1,3,224,224]");
  const Flag &script = line.flag("script", "FILE.py",
                                 "Run this training script on fake tensors, with the arguments "
                                 "after `--`; {batch} or {NAME=N} there marks a size");
  TrustFlag trust{line};

  ExitStatus importScript() const {
    if (isGiven(torch) || !inputTypes.empty())
      throw UsageError{"`--script` goes with neither `--torch` nor `--input`; the script makes "
                       "its own model and data"};
    std::string outputPath = outputFlag.read(script);
    refuseToOverwrite(outputPath, script, "the script");
    return checkAndWrite(script, formatted(traceScript(script, valuesOf(inputs), outputPath)),
                         outputPath);
  }

  ExitStatus run() const override {
    if (isGiven(script))
      return importScript();
    ModelOptions options{.inputs = valuesOf(inputs)};
    if (isGiven(torch))
      options.inputs.insert(options.inputs.begin(), torch);
    else if (!inputTypes.empty())
      throw UsageError{"`--input` goes with `--torch`; a file has its own input types"};
    line.requireModel(options.inputs);
    line.requireAtMostOne(options.inputs);
    StringRef source = options.inputs.front();
    std::string outputPath = outputFlag.read(source);
    if (isGiven(torch))
      refuseToOverwrite(outputPath, source.split(".py:").first.str() + ".py", "the model");
    ModelText model =
        isGiven(torch) ? ModelText{formatted(traceTorchModule(source, valuesOf(inputTypes))), true}
                       : readModel(source, trust.read());
    if (model.isRecipe)
      throw UsageError{fmt::format("`{}` is a recipe, which every other command reads as it is; "
                                   "import its model",
                                   source)};
    if (!model.isImported && !source.starts_with("zoo:"))
      throw UsageError{fmt::format("cannot import `{}`: it is not a Hugging Face config, a Keras "
                                   "model, an ONNX model or a GGUF file",
                                   source)};
    // A file of the zoo is sound, though it may hold only parts for others to use.
    if (!model.isImported) {
      writeOutput(outputPath, [&](raw_ostream &out) { out << model.text; });
      return Success;
    }
    return checkAndWrite(source, model.text, outputPath);
  }

  static ExitStatus checkAndWrite(StringRef source, const std::string &text,
                                  const std::string &outputPath) {
    ModelOptions options{.inputs = {source.str()}};
    bool isToFile = !outputPath.empty() && outputPath != "-";
    Session session(options);
    Document document(options, session.sources);
    document.workspace.load(isToFile ? outputPath : importedName(source), text);
    session.analyze(document);
    session.collect(document);
    // A placeholder is for the user to complete. Any other error means that the source is unsound.
    auto isFatal = [](const Diagnostic &each) {
      return each.isError() && each.id != Diag::Untranslated;
    };
    if (llvm::none_of(session.diagnostics, isFatal)) {
      writeOutput(outputPath, [&](raw_ostream &out) { out << text; });
      return session.finish();
    }
    session.finish();
    throw UsageError{
        fmt::format("cannot import `{}`: its model has errors, so nothing was written", source)};
  }
};

} // namespace

std::unique_ptr<Command> makeImportCommand(CommandLine &line) {
  return std::make_unique<ImportCommand>(line);
}

} // namespace willfit
