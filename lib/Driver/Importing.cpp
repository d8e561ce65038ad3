#include "Driver/Importing.h"

#include "Driver/ConfigTrace.h"
#include "Driver/EngineFlags.h"
#include "Driver/Files.h"
#include "Driver/GgufModels.h"
#include "Driver/Snapshots.h"
#include "Driver/Status.h"
#include "Format/Formatter.h"
#include "Hub/Hub.h"
#include "Import/Gguf/Header.h"
#include "Import/HuggingFace/Adapter.h"
#include "Import/Import.h"
#include "Recipe/RecipeSet.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit {

namespace fs = llvm::sys::fs;

std::string formatted(const std::string &text) {
  SourceManager sources;
  Diagnostics diagnostics;
  return formatSource(sources.add("", text), diagnostics).value_or(text);
}

constexpr StringRef WithoutBase = "name the base as the model, and pass this to `--lora`";

/// A path is from the working folder, as it is to peft, or else from the adapter's own.
static std::string findBaseConfig(const huggingface::BaseModel &base, StringRef adapterPath,
                                  hub::Reach reach) {
  if (base.name.empty())
    refuse("it is an adapter that names no base model; {}", WithoutBase);
  llvm::SmallString<128> beside(llvm::sys::path::parent_path(adapterPath));
  llvm::sys::path::append(beside, base.name);
  for (StringRef folder : {StringRef(base.name), beside.str()})
    if (std::string config = folder.str() + "/config.json"; fs::is_regular_file(config))
      return config;
  llvm::Expected<std::string> folder =
      hub::resolve(base.revision.empty() ? base.name : base.name + "@" + base.revision, reach);
  if (!folder)
    refuse("its base model is not at hand: {}", llvm::toString(folder.takeError()));
  if (!fs::is_regular_file(*folder + "/config.json"))
    refuse("its base model `{}` has no `config.json` here; {}", base.name, WithoutBase);
  return *folder + "/config.json";
}

static std::optional<std::string> translate(ForeignFile file, StringRef shownAs,
                                            RemoteCode remoteCode,
                                            hub::Reach reach = hub::Reach::Anywhere) {
  refusePickle(shownAs, file.bytes);
  file.trace = [&](StringRef reason) {
    return traceConfig(file, shownAs, reason, remoteCode, reach);
  };
  llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> files = llvm::vfs::getRealFileSystem();
  file.files = files.get();
  try {
    if (auto base = file.adapter.empty() ? huggingface::findBaseModel(file) : std::nullopt) {
      // An adapter that cannot be counted is refused before its base is fetched.
      huggingface::writeLora(file.bytes);
      std::string path = findBaseConfig(*base, file.path, reach);
      std::string bytes = readInput(path);
      if (auto text = translate({.path = path, .bytes = bytes, .adapter = file.bytes}, path,
                                remoteCode, reach))
        return text;
      refuse("its base model's `{}` is no config", path);
    }
    std::optional<std::string> text = importModel(file);
    return text ? std::optional(formatted(*text)) : std::nullopt;
  } catch (const ImportError &error) {
    throw UsageError{fmt::format("cannot import `{}`: {}", shownAs, error.message)};
  }
}

std::string settingCode(StringRef name, StringRef value) {
  if (name == "engine")
    return engineCode(value);
  bool isPath = value.find_first_of("()") == StringRef::npos &&
                (value.contains('/') || value.ends_with(".json"));
  if (name != "lora" || !(isPath || (value != "None" && fs::exists(value))))
    return value.str();
  llvm::Expected<std::string> resolved = hub::resolve(value);
  if (!resolved)
    throw UsageError{llvm::toString(resolved.takeError())};
  llvm::SmallString<128> path(*resolved);
  if (fs::is_directory(path))
    llvm::sys::path::append(path, "adapter_config.json");
  try {
    return huggingface::writeLora(readInput(path));
  } catch (const ImportError &error) {
    throw UsageError{fmt::format("cannot read the adapter `{}`: {}", value, error.message)};
  }
}

/// Any YAML is taken for one, which gives a better error than the language's parser would.
static bool isRecipe(StringRef path, StringRef bytes) {
  if (path.ends_with_insensitive(".yml") || path.ends_with_insensitive(".yaml"))
    return true;
  return (path.ends_with_insensitive(".json") || path == "<stdin>") &&
         recipe::looksLikeRecipe(path, bytes);
}

static ModelText readGguf(const GgufFiles &files) {
  auto mapped = llvm::MemoryBuffer::getFile(files.path, false, /*RequiresNullTerminator=*/false);
  if (!mapped)
    throw UsageError{fmt::format("cannot read `{}`: {}", files.path, mapped.getError().message())};
  if (!gguf::isGguf((*mapped)->getBuffer()))
    throw UsageError{
        fmt::format("cannot import `{}`: `{}` is no GGUF file", files.name, files.path)};
  ForeignFile file{
      .path = files.path, .bytes = (*mapped)->getBuffer(), .projector = files.projector};
  return {.text = *translate(file, files.name, RemoteCode::Refused),
          .isImported = true,
          .name = files.name};
}

ModelText readModel(StringRef argument, RemoteCode remoteCode, StringRef stdinName,
                    const std::optional<std::string> &namedProjector) {
  std::string projector = findProjector(namedProjector.value_or(""));
  if (std::optional<GgufFiles> files = findGguf(argument, /*wantsProjector=*/!namedProjector)) {
    files->projector = namedProjector ? projector : files->projector;
    return readGguf(*files);
  }
  std::string plainName = hubNameOf(argument);
  StringRef model = plainName;
  // A word with no `org/` is more likely a mistyped file or command than one of the oldest names.
  llvm::Expected<std::string> resolved =
      model.split('@').first.contains('/') ? hub::resolve(model) : model.str();
  if (!resolved)
    throw UsageError{llvm::toString(resolved.takeError())};
  std::string path = hub::findConfig(*resolved).value_or(*resolved);
  StringRef shownAs = *resolved == model ? StringRef(path) : model;
  // A file is mapped and not read, since one with weights can be far past the limit on text.
  if (path != "-" && fs::is_regular_file(path))
    if (auto mapped = llvm::MemoryBuffer::getFile(path, false, /*RequiresNullTerminator=*/false)) {
      if (isRecipe(path, (*mapped)->getBuffer()))
        return {.text = readInput(path), .isRecipe = true};
      std::optional<std::string> text =
          translate({.path = path, .bytes = (*mapped)->getBuffer(), .projector = projector},
                    shownAs, remoteCode);
      return {.text = text ? *text : readInput(path),
              .isImported = text.has_value(),
              .name = plainName};
    }
  std::string bytes = readInput(path);
  if (isRecipe(path == "-" ? stdinName : path, bytes))
    return {.text = bytes, .isRecipe = true};
  std::optional<std::string> text = translate({path, bytes}, shownAs, remoteCode);
  return {text.value_or(bytes), text.has_value()};
}

llvm::Expected<recipe::NamedModel> readNamedModel(StringRef model, RemoteCode remoteCode) try {
  // Unlike a command's operand, this may be one of the oldest names, which have no `org/`.
  llvm::Expected<std::string> path = model.contains('/') ? model.str() : hub::resolve(model);
  if (!path)
    return path.takeError();
  ModelText read = *path == "-" ? ModelText{.isRecipe = true} : readModel(*path, remoteCode);
  if (read.isRecipe)
    return llvm::createStringError(fmt::format("`{}` is not a model", model));
  return recipe::NamedModel{read.isImported ? importedName(model) : model.str(), read.text};
} catch (const UsageError &error) {
  return llvm::createStringError(error.message);
}

llvm::Expected<recipe::NamedModel> readModelAtHand(StringRef model,
                                                   llvm::vfs::FileSystem &files) try {
  llvm::Expected<std::string> resolved = hub::resolve(model, hub::Reach::Cache);
  if (!resolved)
    return resolved.takeError();
  std::string path = hub::findConfig(*resolved).value_or(*resolved);
  llvm::Expected<std::string> bytes = readModelFile(files, path);
  if (!bytes)
    return bytes.takeError();
  if (isRecipe(path, *bytes))
    return llvm::createStringError(fmt::format("`{}` is not a model", model));
  if (auto text = translate({path, *bytes}, model, RemoteCode::Refused, hub::Reach::Cache))
    return recipe::NamedModel{importedName(model), *text};
  return recipe::NamedModel{model.str(), *bytes};
} catch (const UsageError &error) {
  return llvm::createStringError(error.message);
}

} // namespace willfit
