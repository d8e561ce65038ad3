// `willfit lsp`: serves standard input and output until the client leaves.
#include "Driver/Command.h"
#include "Driver/Devices.h"
#include "Driver/Files.h"
#include "Driver/Importing.h"
#include "Frontend/Zoo.h"
#include "Server/Server.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/raw_ostream.h>

namespace willfit {
namespace {

/// An editor can open only files, so one of the zoo is copied to the user's cache.
std::optional<std::string> copyOfZooFile(StringRef name) try {
  llvm::SmallString<128> path;
  if (!llvm::sys::path::cache_directory(path))
    return std::nullopt;
  llvm::sys::path::append(path, "willfit", "zoo");
  if (llvm::sys::fs::create_directories(path))
    return std::nullopt;
  llvm::sys::path::append(path, name.drop_front(ZooPrefix.size()) + ".wf");
  std::string text = readInput(name);
  auto present = llvm::MemoryBuffer::getFile(path);
  if (!present || (*present)->getBuffer() != text)
    writeOutput(path, [&](raw_ostream &out) { out << text; });
  return path.str().str();
} catch (const UsageError &) {
  return std::nullopt;
}

struct LspCommand : Command {
  using Command::Command;

  const FlagList &importFolders = importFoldersFlag(line);
  const Flag &device = line.flag("device", "NAME", "The card for a recipe that names none");
  /// The server's messages are split by separator lines and indented, as lit tests need.
  const Switch &litTest = line.toggle("lit-test");
  /// Editors' clients add it, and there is no other transport.
  const Switch &stdio = line.toggle("stdio");

  ExitStatus run() const override {
    server::Environment environment{.copyOfZooFile = copyOfZooFile,
                                    .readModel = readModelAtHand,
                                    .defaultDevice = device,
                                    .isConcurrent = !litTest};
    for (const std::string &folder : importFolders) {
      llvm::SmallString<128> path(folder);
      if (!llvm::sys::fs::make_absolute(path))
        environment.importFolders.push_back(path.str().str());
    }
    if (llvm::Error error = prepareCatalog(environment.devices))
      environment.warning = llvm::toString(std::move(error));
    else
      environment.warning = llvm::join(environment.devices.warnings, "\n");
    llvm::errs().SetUnbuffered();
    return server::serve(stdin, llvm::outs(), litTest, environment) ? Success : Findings;
  }
};

} // namespace

std::unique_ptr<Command> makeLspCommand(CommandLine &line) {
  return std::make_unique<LspCommand>(line);
}

} // namespace willfit
