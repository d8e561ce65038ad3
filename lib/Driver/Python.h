// Running willfit's Python package, for the models that only PyTorch can describe.
#pragma once

#include "Support/LLVM.h"

#include <llvm/ADT/SmallString.h>

namespace willfit {

/// The interpreter that WILLFIT_PYTHON names, or else `python3`.
std::string pythonName();
/// Its path, if it can be run.
std::optional<std::string> findPython();
/// The same, for a job that needs PyTorch. Throws UsageError.
std::string requirePython();
/// The path of this program.
std::string programPath();

/// One call of a module's `main`, which leaves its results in a temporary folder.
class PythonJob {
public:
  /// Throws UsageError.
  PythonJob();
  PythonJob(const PythonJob &) = delete;
  PythonJob &operator=(const PythonJob &) = delete;
  ~PythonJob();

  /// Whether modules may be imported from the current folder, which may be a model's repository.
  enum class CurrentFolder : uint8_t { Importable, Hidden };

  struct Ending {
    int status;
    std::string failure;
    /// As Linux does to a process when memory runs out.
    bool wasKilled;
  };

  Ending call(StringRef python, StringRef module, ArrayRef<std::string> arguments,
              CurrentFolder current) const;
  /// Prints the module's error after `failing`, and throws UsageError.
  [[noreturn]] void reportFailure(StringRef python, const Ending &ending, StringRef failing) const;
  /// Gives the text of the model. Otherwise prints why `subject` cannot be imported, and throws
  /// UsageError.
  std::string run(StringRef python, StringRef module, ArrayRef<std::string> arguments,
                  CurrentFolder current, StringRef subject) const;
  std::string pathOf(StringRef file) const { return (folder + "/" + file).str(); }
  /// The items of a file of results, which null characters separate.
  std::vector<std::string> listIn(StringRef file) const;
  std::optional<std::string> contentsOf(StringRef file) const;

private:
  llvm::SmallString<128> folder;
};

/// A message of Python's may go on with the place in the user's code.
void printOtherLines(StringRef message);

} // namespace willfit
