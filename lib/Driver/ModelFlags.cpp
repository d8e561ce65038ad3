#include "Driver/Flags.h"

#include "Driver/EngineFlags.h"
#include "Driver/Files.h"
#include "IR/Structure.h"
#include "Recipe/ModelOfRecipe.h"
#include "Scenario/SettingKind.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

ModelFlags::ModelFlags(CommandLine &line)
    : line(line), inputs(line.operands("MODEL")), importFolders(importFoldersFlag(line)),
      scenario(line.flag("scenario", "NAME", "Analyse this scenario alone")),
      stdinName(stdinNameFlag(line)), trust(line),
      projector(line.flag("mmproj", "FILE", "A GGUF model's multimodal projector")),
      dims(line.setting("D", "DIM=N", "The value of a dim")),
      lengths(line.setting(LengthDim, "N", "The length of a sequence: the same as -D seq=N")) {
  line.offerColour();
  for (const SettingKind &kind : settingKinds())
    settings.emplace_back(
        line.setting(flagNameOf(kind.name), kind.type.placeholder, kind.summary()));
}

/// The first that names a model, or failing that the first.
static void takeRecipeAsModel(ModelOptions &options) {
  for (const SettingFlag &flag : llvm::reverse(options.settings))
    if (flag.name == "recipe" &&
        (options.inputs.empty() ||
         recipe::roleOf(flag.value, readInput(flag.value)) == recipe::Role::NamesModel))
      options.inputs = {flag.value};
}

ModelOptions ModelFlags::read(std::vector<std::string> models) const {
  ModelOptions options{std::move(models), valuesOf(importFolders), {}, scenario, stdinName};
  options.remoteCode = trust.read();
  for (auto [kind, values] : llvm::zip(settingKinds(), settings))
    for (const std::string &value : values.get())
      options.settings.push_back({"--" + flagNameOf(kind.name), kind.name.str(), value});
  // By their place on the command line, since the last value of a dim wins.
  std::map<unsigned, SettingFlag> sizes;
  for (auto [index, length] : llvm::enumerate(lengths))
    sizes[lengths.getPosition(index)] = {"--" + LengthDim.str(), LengthDim.str(), length};
  for (auto [index, text] : llvm::enumerate(dims)) {
    StringRef definition = text;
    auto [name, value] = definition.split('=');
    if (!definition.contains('=') || (!mayNameDim(name.trim()) && name.trim() != "batch"))
      throw UsageError{
          fmt::format("`-D` takes a dim and its value, as in `-D seq=512`, not `{}`", definition)};
    sizes[dims.getPosition(index)] = {"-D", name.trim().str(), value.str()};
  }
  llvm::append_range(options.settings, llvm::make_second_range(sizes));
  if (isGiven(projector))
    options.settings.push_back(projectorFlag(projector));
  takeEngines(options);
  if (options.inputs.empty())
    takeRecipeAsModel(options);
  return options;
}

ModelOptions ModelFlags::readSeveral() const {
  ModelOptions options = read(operands());
  line.requireModel(options.inputs);
  return options;
}

ModelOptions ModelFlags::readBeside(StringRef snapshot) const {
  std::vector<std::string> models = operands();
  llvm::erase(models, snapshot);
  ModelOptions options = read(std::move(models));
  line.requireAtMostOne(options.inputs);
  return options;
}

ModelOptions ModelFlags::readOne() const {
  ModelOptions options = readSeveral();
  line.requireAtMostOne(options.inputs);
  return options;
}

void completeSwitches(llvm::MutableArrayRef<std::string> arguments) {
  auto isInName = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  for (size_t index = 1; index < arguments.size() && arguments[index] != "--"; ++index) {
    if (arguments[1] == "measure" && arguments[index] == "--solve" &&
        (index + 1 == arguments.size() || !llvm::all_of(arguments[index + 1], isInName)))
      arguments[index] += "=batch";
    StringRef flag = arguments[index];
    if (!flag.consume_front("--"))
      continue;
    auto isNamed = [&](const SettingKind &kind) {
      return kind.name.size() == flag.size() && flag == flagNameOf(kind.name);
    };
    const SettingKind *kind = llvm::find_if(settingKinds(), isNamed);
    if (kind != settingKinds().end() && kind->type.isValue &&
        (index + 1 == arguments.size() || !kind->type.isValue(arguments[index + 1])))
      arguments[index] += "=True";
  }
}

} // namespace willfit
