#include "Driver/ConfigTrace.h"

#include "Driver/Files.h"
#include "Driver/Python.h"
#include "Driver/TraceCache.h"
#include "Import/Diffusers.h"
#include "Support/Encoding.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Process.h>

#include <map>

namespace willfit {

namespace fs = llvm::sys::fs;

/// Empty for standard input.
static std::string folderOfConfig(StringRef path) {
  llvm::SmallString<128> absolute(path);
  if (!fs::is_regular_file(path) || fs::make_absolute(absolute))
    return "";
  llvm::sys::path::remove_dots(absolute);
  return llvm::sys::path::parent_path(absolute).str();
}

/// By the names that Python finds them under. They stay text, since `1.0` is not `1` to it.
static std::map<std::string, std::string> configsOf(const ForeignFile &file, StringRef folder) {
  std::map<std::string, std::string> configs{{"config.json", decodeText(file.bytes)}};
  for (const std::string &component : pipelineModels(file.bytes)) {
    if (folder.empty())
      refuse(
          "a pipeline's models are in the folders beside its `model_index.json`; name that file");
    configs[component + ".part.json"] =
        decodeText(readInput(fmt::format("{}/{}/config.json", folder, component)));
  }
  return configs;
}

std::string traceConfig(const ForeignFile &file, StringRef shownAs, StringRef reason,
                        RemoteCode remoteCode, hub::Reach reach) {
  std::string folder = folderOfConfig(file.path);
  std::map<std::string, std::string> configs = configsOf(file, folder);
  std::string missing = fmt::format(
      "{}. To trace it, install PyTorch and transformers (`pip install torch "
      "transformers{}`) for `python3`, or name a Python that has them in WILLFIT_PYTHON",
      reason, configs.size() > 1 ? " diffusers" : "");
  std::optional<std::string> python = findPython();
  if (!python)
    refuse("{}; `{}` cannot be run", missing, pythonName());
  if (remoteCode == RemoteCode::Trusted && folder.empty())
    refuse("`--trust-remote-code` runs the code beside a config, so name the model's folder");
  std::string trustedFolder = remoteCode == RemoteCode::Trusted ? folder : "";

  std::vector<std::string> inputs{programPath(), *python, trustedFolder};
  for (StringRef variable : {"PYTHONPATH", "PYTHONHOME", "PYENV_VERSION"})
    inputs.push_back(llvm::sys::Process::GetEnv(variable).value_or(""));
  for (const auto &[name, text] : configs)
    inputs.insert(inputs.end(), {name, text});
  TraceCache cache(inputs);
  if (std::optional<std::string> text = cache.read())
    return *text;
  if (reach == hub::Reach::Cache)
    refuse("{}, and no trace of it is in the cache", reason);

  if (llvm::errs().is_displayed())
    llvm::errs() << "willfit: tracing `" << printable(shownAs) << "` with Python, once\n";
  PythonJob job;
  for (const auto &config : configs)
    writeOutput(job.pathOf(config.first), [&](raw_ostream &out) { out << config.second; });
  std::string text = job.run(*python, "_import_config", {missing, trustedFolder},
                             PythonJob::CurrentFolder::Hidden, shownAs);
  std::vector<std::string> sources = job.listIn("sources");
  sources.insert(sources.end(), {programPath(), *python});
  cache.write(text, sources);
  return text;
}

} // namespace willfit
