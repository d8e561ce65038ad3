// A command is a file in Commands/, and a row in Command.cpp.
#pragma once

#include "Driver/Flags.h"

namespace willfit {

/// Its members declare its flags, so it sees no others.
struct Command {
  explicit Command(CommandLine &line) : line(line) {}
  virtual ~Command() = default;
  /// After the line has been parsed. Throws UsageError.
  virtual ExitStatus run() const = 0;

  CommandLine &line;
};

/// How long the process works, which decides how it gets its memory.
enum class Lifetime : uint8_t { OneAnswer, ManyAnswers, Server };

struct CommandKind {
  StringRef name;
  StringRef help;
  std::unique_ptr<Command> (*make)(CommandLine &line);
  Lifetime lifetime = Lifetime::OneAnswer;
};

ArrayRef<CommandKind> commandKinds();

std::unique_ptr<Command> makeReportCommand(CommandLine &line);
std::unique_ptr<Command> makeCheckCommand(CommandLine &line);
std::unique_ptr<Command> makeFitCommand(CommandLine &line);
std::unique_ptr<Command> makeSweepCommand(CommandLine &line);
std::unique_ptr<Command> makeDumpCommand(CommandLine &line);
std::unique_ptr<Command> makeExportCommand(CommandLine &line);
std::unique_ptr<Command> makeDevicesCommand(CommandLine &line);
std::unique_ptr<Command> makeExplainCommand(CommandLine &line);
std::unique_ptr<Command> makeFmtCommand(CommandLine &line);
std::unique_ptr<Command> makeLspCommand(CommandLine &line);
std::unique_ptr<Command> makeImportCommand(CommandLine &line);
std::unique_ptr<Command> makeTimelineCommand(CommandLine &line);
std::unique_ptr<Command> makeDiffCommand(CommandLine &line);
std::unique_ptr<Command> makeMeasureCommand(CommandLine &line);
std::unique_ptr<Command> makeCalibrateCommand(CommandLine &line);

} // namespace willfit
