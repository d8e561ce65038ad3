#include "Driver/Python.h"

#include "Driver/Session.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/Program.h>

#include <csignal>
#include <cstring>

namespace willfit {

namespace fs = llvm::sys::fs;

/// Its arguments are the program, the package's folder, the module, and those of `main`. The
/// package is loaded by path, so that no other copy of it is used and its neighbours hide none of
/// the user's modules.
static constexpr StringRef Bootstrap = R"(
import importlib.util, os, sys
if sys.version_info < (3, 10):
    sys.exit("willfit needs Python 3.10 or later")
os.environ["WILLFIT"] = sys.argv[1]
spec = importlib.util.spec_from_file_location("willfit", os.path.join(sys.argv[2], "__init__.py"))
sys.modules["willfit"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["willfit"])
importlib.import_module("willfit." + sys.argv[3]).main(*sys.argv[4:])
)";
/// `sys` is built in, so nothing has been looked for by then.
static constexpr StringRef HideCurrentFolder = "import sys; sys.path[:] = filter(None, sys.path)";

std::string pythonName() {
  std::string name = llvm::sys::Process::GetEnv("WILLFIT_PYTHON").value_or("");
  return name.empty() ? "python3" : name;
}

std::optional<std::string> findPython() {
  llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName(pythonName());
  return found && fs::can_execute(*found) ? std::optional(*found) : std::nullopt;
}

std::string requirePython() {
  if (std::optional<std::string> python = findPython())
    return *python;
  throw UsageError{fmt::format("cannot run `{}`; name a Python that has PyTorch in WILLFIT_PYTHON",
                               pythonName())};
}

std::string programPath() {
  static int anchor = 0;
  return fs::getMainExecutable("willfit", &anchor);
}

/// The build tree is laid out like an install.
static std::string findPackage(StringRef program) {
  namespace paths = llvm::sys::path;
  std::string prefix = paths::parent_path(paths::parent_path(program)).str();
  std::string installed = prefix + "/share/willfit/python/willfit";
  if (fs::exists(installed + "/_import_torch.py"))
    return installed;
  throw UsageError{
      fmt::format("tracing needs willfit's Python package, which is not at `{}`", installed)};
}

void printOtherLines(StringRef message) {
  for (StringRef line : llvm::drop_begin(llvm::split(message, '\n')))
    llvm::errs() << printable(line) << '\n';
}

PythonJob::PythonJob() {
  if (std::error_code error = fs::createUniqueDirectory("willfit", folder))
    throw UsageError{"cannot make a temporary folder: " + error.message()};
}

PythonJob::~PythonJob() { std::ignore = fs::remove_directories(folder); }

std::optional<std::string> PythonJob::contentsOf(StringRef file) const {
  auto buffer = llvm::MemoryBuffer::getFile(pathOf(file));
  return buffer ? std::optional((*buffer)->getBuffer().str()) : std::nullopt;
}

std::vector<std::string> PythonJob::listIn(StringRef file) const {
  std::vector<std::string> items;
  std::string text = contentsOf(file).value_or("");
  for (StringRef item : llvm::split(text, '\0'))
    if (!item.empty())
      items.push_back(item.str());
  return items;
}

PythonJob::Ending PythonJob::call(StringRef python, StringRef module,
                                  ArrayRef<std::string> arguments, CurrentFolder current) const {
  std::string program = programPath();
  std::string package = findPackage(program);
  std::string code =
      ((current == CurrentFolder::Hidden ? HideCurrentFolder : "") + Bootstrap).str();
  SmallVector<StringRef> words{python, "-c", code, program, package, module, folder};
  llvm::append_range(words, arguments);
  std::string failure;
  int status = llvm::sys::ExecuteAndWait(python, words, std::nullopt, {}, 0, 0, &failure);
  // LLVM gives the signal only by its name. A shell around Python gives 128 and its number.
  return {status, failure, failure == ::strsignal(SIGKILL) || status == 128 + SIGKILL};
}

std::string PythonJob::run(StringRef python, StringRef module, ArrayRef<std::string> arguments,
                           CurrentFolder current, StringRef subject) const {
  Ending ending = call(python, module, arguments, current);
  if (std::optional<std::string> text = contentsOf("model.wf"); text && ending.status == 0)
    return *text;
  reportFailure(python, ending, fmt::format("cannot import `{}`", subject));
}

void PythonJob::reportFailure(StringRef python, const Ending &ending, StringRef failing) const {
  std::string why =
      ending.failure.empty() ? fmt::format("status {}", ending.status) : ending.failure;
  std::string error =
      contentsOf("error").value_or(fmt::format("`{}` ended early ({})", python, why));
  printError(fmt::format("{}: {}", failing, StringRef(error).split('\n').first));
  printOtherLines(error);
  throw UsageError();
}

} // namespace willfit
