#include "Driver/TorchImport.h"

#include "Driver/Python.h"
#include "Driver/Session.h"
#include "Driver/Status.h"
#include "Support/Text.h"

namespace willfit {

static std::string traceInPython(StringRef module, ArrayRef<std::string> arguments,
                                 PythonJob::CurrentFolder current) {
  std::string python = requirePython();
  PythonJob job;
  std::string text = job.run(python, module, arguments, current, arguments.front());
  for (StringRef warning : job.listIn("warnings")) {
    printWarning(warning.split('\n').first);
    printOtherLines(warning);
  }
  return text;
}

std::string traceTorchModule(StringRef target, ArrayRef<std::string> inputTypes) {
  std::vector<std::string> arguments{target.str()};
  llvm::append_range(arguments, inputTypes);
  return traceInPython("_import_torch", arguments, PythonJob::CurrentFolder::Importable);
}

std::string traceScript(StringRef script, ArrayRef<std::string> arguments, StringRef outputPath) {
  std::vector<std::string> words{script.str(), outputPath.str()};
  llvm::append_range(words, arguments);
  return traceInPython("_import_script", words, PythonJob::CurrentFolder::Hidden);
}

} // namespace willfit
