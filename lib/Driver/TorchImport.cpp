#include "Driver/TorchImport.h"

#include "Driver/Session.h"
#include "Support/Text.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/Program.h>

namespace willfit {

namespace fs = llvm::sys::fs;
namespace paths = llvm::sys::path;

/// Its arguments are the program, the package's folder, and those of `main`. The package is loaded
/// by path, so that no other copy of it is used and its neighbours hide none of the user's modules.
static constexpr StringRef Bootstrap = R"(
import importlib.util, os, sys
if sys.version_info < (3, 10):
    sys.exit("willfit needs Python 3.10 or later")
os.environ["WILLFIT"] = sys.argv[1]
spec = importlib.util.spec_from_file_location("willfit", os.path.join(sys.argv[2], "__init__.py"))
sys.modules["willfit"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["willfit"])
importlib.import_module("willfit._import_torch").main(*sys.argv[3:])
)";

/// The build tree is laid out like an install.
static std::string findPackage(StringRef program) {
  std::string prefix = paths::parent_path(paths::parent_path(program)).str();
  std::string installed = prefix + "/share/willfit/python/willfit";
  if (fs::exists(installed + "/_import_torch.py"))
    return installed;
  throw UsageError{
      fmt::format("`--torch` needs willfit's Python package, which is not at `{}`", installed)};
}

static std::string findPython() {
  std::string name = llvm::sys::Process::GetEnv("WILLFIT_PYTHON").value_or("");
  if (name.empty())
    name = "python3";
  llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName(name);
  if (!found || !fs::can_execute(*found))
    throw UsageError{
        fmt::format("cannot run `{}`; name a Python that has PyTorch in WILLFIT_PYTHON", name)};
  return *found;
}

static std::optional<std::string> contentsOf(StringRef folder, StringRef name) {
  auto buffer = llvm::MemoryBuffer::getFile(folder + "/" + name);
  return buffer ? std::optional((*buffer)->getBuffer().str()) : std::nullopt;
}

/// A message of Python's may go on with the place in the user's code.
static void printOtherLines(StringRef message) {
  for (StringRef line : llvm::drop_begin(llvm::split(message, '\n')))
    llvm::errs() << printable(line) << '\n';
}

std::string traceTorchModule(StringRef target, ArrayRef<std::string> inputTypes) {
  static int anchor = 0;
  std::string program = fs::getMainExecutable("willfit", &anchor);
  std::string package = findPackage(program);
  std::string python = findPython();
  llvm::SmallString<128> folder;
  if (std::error_code error = fs::createUniqueDirectory("willfit", folder))
    throw UsageError{"cannot make a temporary folder: " + error.message()};
  llvm::scope_exit remove([&] { std::ignore = fs::remove_directories(folder); });

  SmallVector<StringRef> arguments{python, "-c", Bootstrap, program, package, folder, target};
  llvm::append_range(arguments, inputTypes);
  std::string failure;
  int status = llvm::sys::ExecuteAndWait(python, arguments, std::nullopt, {}, 0, 0, &failure);
  std::optional<std::string> text = contentsOf(folder, "model.wf");
  if (status != 0 || !text) {
    std::string why = failure.empty() ? fmt::format("status {}", status) : failure;
    std::string error =
        contentsOf(folder, "error").value_or(fmt::format("`{}` ended early ({})", python, why));
    printError(fmt::format("cannot import `{}`: {}", target, StringRef(error).split('\n').first));
    printOtherLines(error);
    throw UsageError();
  }
  std::string warnings = contentsOf(folder, "warnings").value_or("");
  for (StringRef warning : llvm::split(warnings, '\0'))
    if (!warning.empty()) {
      llvm::errs() << "willfit: warning: " << printable(warning.split('\n').first) << '\n';
      printOtherLines(warning);
    }
  return *text;
}

} // namespace willfit
