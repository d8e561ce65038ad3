// `willfit fmt`. A file that cannot be read, parsed or written does not stop the others.
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Session.h"
#include "Driver/Snapshots.h"
#include "Format/Formatter.h"
#include "Recipe/ModelOfRecipe.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Process.h>

namespace willfit {
namespace {

constexpr StringRef ByteOrderMark = "\xEF\xBB\xBF";

/// The line at which two texts part.
size_t firstDifference(StringRef a, StringRef b) {
  return a.take_front(std::ranges::mismatch(a, b).in1 - a.begin()).count('\n') + 1;
}

ExitStatus formatFile(Session &session, StringRef path, bool onlyChecks) {
  // A short script can parse as a model file, and would lose its indentation.
  if (recipe::hasRecipeExtension(session.nameOf(path)))
    throw UsageError{fmt::format("cannot format `{}`: `fmt` is for .wf files, and leaves recipes "
                                 "and other YAML or JSON alone",
                                 session.nameOf(path))};
  if (path.ends_with(".py"))
    throw UsageError{fmt::format("cannot format `{}`: it is not a .wf file", path)};
  std::string bytes = readInput(path);
  refusePickle(path, bytes);
  const SourceFile &source = session.sources.add(session.nameOf(path).str(), bytes);
  Diagnostics diagnostics;
  std::optional<std::string> text = formatSource(source, diagnostics);
  llvm::append_range(session.diagnostics, diagnostics.sorted());
  // With nothing on standard output, an editor that filters its buffer must heed the status.
  if (!text)
    return Findings;
  bool isFormatted = *text == source.text;
  if (onlyChecks) {
    if (!isFormatted)
      llvm::errs() << fmt::format("{}:{}:1: error: not formatted; run `willfit fmt`\n",
                                  printable(source.name), firstDifference(source.text, *text));
    return isFormatted ? Success : Findings;
  }
  if (!isFormatted) {
    StringRef mark = StringRef(bytes).starts_with(ByteOrderMark) ? ByteOrderMark : "";
    // Any other encoding was guessed, and writing a wrong guess back would spoil the comments.
    if (StringRef(bytes).drop_front(mark.size()) != source.text)
      throw UsageError{fmt::format("cannot format `{}`: it is not in UTF-8", source.name)};
    bytes = mark.str() + *text;
  }
  bool isFile = path != "-" && llvm::sys::fs::is_regular_file(path);
  if (!isFile || !isFormatted)
    writeOutput(isFile ? path : "-", [&](raw_ostream &out) { out << bytes; });
  return Success;
}

struct FmtCommand : Command {
  explicit FmtCommand(CommandLine &line) : Command(line) { line.offerColour(); }

  const FlagList &paths = line.operands("PATH...");
  const Flag &stdinName = stdinNameFlag(line);
  const Switch &check = line.toggle("check", "Change nothing, and fail if a file is not formatted");

  ExitStatus run() const override {
    ModelOptions files{.inputs = valuesOf(paths), .stdinName = stdinName};
    if (files.inputs.empty() && llvm::sys::Process::StandardInIsUserInput())
      throw UsageError{"`fmt` needs files or folders, or `-` for standard input"};
    if (files.inputs.empty())
      files.inputs = {"-"};
    Session session(files);
    ExitStatus status = Success;
    session.forEachInput(
        [&](StringRef path) { status = std::max(status, formatFile(session, path, check)); });
    return std::max(status, session.finish());
  }
};

} // namespace

std::unique_ptr<Command> makeFmtCommand(CommandLine &line) {
  return std::make_unique<FmtCommand>(line);
}

} // namespace willfit
