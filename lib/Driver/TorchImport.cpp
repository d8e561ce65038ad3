#include "Driver/TorchImport.h"

#include "Driver/Python.h"
#include "Driver/Session.h"
#include "Driver/Status.h"
#include "Support/Text.h"

namespace willfit {

std::string traceTorchModule(StringRef target, ArrayRef<std::string> inputTypes) {
  std::optional<std::string> python = findPython();
  if (!python)
    throw UsageError{fmt::format(
        "cannot run `{}`; name a Python that has PyTorch in WILLFIT_PYTHON", pythonName())};
  std::vector<std::string> arguments{target.str()};
  llvm::append_range(arguments, inputTypes);
  PythonJob job;
  std::string text =
      job.run(*python, "_import_torch", arguments, PythonJob::CurrentFolder::Importable, target);
  for (StringRef warning : job.listIn("warnings")) {
    printWarning(warning.split('\n').first);
    printOtherLines(warning);
  }
  return text;
}

} // namespace willfit
