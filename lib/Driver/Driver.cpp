#include "Driver/Driver.h"

#include "Driver/Command.h"
#include "Driver/EngineFlags.h"
#include "Driver/Heap.h"
#include "Driver/Session.h"
#include "Support/Resources.h"
#include "Support/Text.h"

#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/FileSystem.h>

#include <csignal>

namespace willfit {

/// Null for `--help` and `--version`. `willfit MODEL` becomes `willfit report MODEL`.
static const CommandKind *findCommand(std::vector<std::string> &arguments) {
  if (arguments.size() < 2)
    throw UsageError{"name a command or a model; `willfit --help` lists the commands"};
  if (arguments[1] == "help")
    arguments[1] = "--help";
  StringRef first = arguments[1];
  if (llvm::is_contained({"--help", "-h", "--version"}, first))
    return nullptr;
  auto names = llvm::to_vector(llvm::map_range(commandKinds(), std::mem_fn(&CommandKind::name)));
  if (const StringRef *found = llvm::find(names, first); found != names.end())
    return &commandKinds()[found - names.begin()];
  if (first.find_first_of("-./:") == StringRef::npos && !llvm::sys::fs::exists(first) &&
      !isPastedCommand(first)) {
    SpellingCorrector corrector(first);
    for (StringRef name : names)
      corrector.consider(name);
    throw UsageError{fmt::format("`{}` is neither a command nor a file; {}", first,
                                 corrector.best().empty()
                                     ? "the commands are " + alternatives(names, "and")
                                     : fmt::format("did you mean `{}`?", corrector.best()))};
  }
  arguments.insert(arguments.begin() + 1, "report");
  return findCommand(arguments);
}

/// A reader that has gone, as `head` does, is no failure; a full disk is.
static bool flushOutput() {
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  llvm::outs().clear_error();
  bool hasFailed = error && error != std::errc::broken_pipe;
  if (hasFailed)
    printError("cannot write to standard output: " + error.message());
  llvm::errs().flush();
  llvm::errs().clear_error();
  return !hasFailed;
}

static void reportingFailure(function_ref<void()> work) {
  try {
    work();
  } catch (const UsageError &error) {
    if (!error.message.empty())
      printError(error.message);
  } catch (const Failure &failure) {
    printError(failure.message);
  } catch (const std::bad_alloc &) {
    printError(outOfMemoryMessage());
  }
}

/// LLVM's containers would abort where the standard's throw, and so would a throw in a destructor.
static void reportLackOfMemory() {
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { throw std::bad_alloc(); });
  static const std::string Message = "willfit: error: " + outOfMemoryMessage() + "\n";
  static const std::terminate_handler Usual = std::set_terminate([] {
    try {
      if (std::exception_ptr cause = std::current_exception())
        std::rethrow_exception(cause);
    } catch (const std::bad_alloc &) {
      std::fputs(Message.c_str(), stderr);
      std::_Exit(CannotRun);
    } catch (...) {
      Usual();
    }
    Usual();
  });
}

int runDriver(ArrayRef<const char *> arguments, StringRef version) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  reportLackOfMemory();
  // `--help` and `--version` exit from inside LLVM. A handler runs before the streams made ahead of
  // it are destroyed, which is when LLVM would call their errors fatal.
  flushOutput();
  std::atexit([] {
    if (!flushOutput())
      std::_Exit(CannotRun);
  });
  // A bad flag is reported before `--color` is known.
  llvm::errs().enable_colors(false);
  ExitStatus status = CannotRun;
  reportingFailure([&] {
    std::vector<std::string> words(arguments.begin(), arguments.end());
    joinPastedCommand(words);
    completeSwitches(words);
    const CommandKind *kind = findCommand(words);
    if (kind && kind->lifetime == Lifetime::OneAnswer)
      useOneLargeHeap();
    if (kind && kind->lifetime != Lifetime::Server)
      useFreeLists();
    std::deque<llvm::cl::SubCommand> listed;
    for (const CommandKind &each : commandKinds())
      listed.emplace_back(each.name, each.help);
    CommandLine line(kind ? listed[kind - commandKinds().begin()]
                          : llvm::cl::SubCommand::getTopLevel(),
                     version);
    std::unique_ptr<Command> command = kind ? kind->make(line) : nullptr;
    line.parse(llvm::to_vector(
        llvm::map_range(words, [](const std::string &word) { return word.c_str(); })));
    if (!command)
      return;
    llvm::errs().SetBuffered();
    runOnLargeStacks(1, [&] { reportingFailure([&] { status = command->run(); }); });
  });
  return flushOutput() ? status : CannotRun;
}

} // namespace willfit
