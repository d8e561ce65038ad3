#include "Hub/Ollama.h"

#include "Hub/Environment.h"
#include "Support/Encoding.h"
#include "Support/JsonGuards.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>

namespace willfit::hub {

namespace fs = llvm::sys::fs;

static std::vector<std::string> ollamaStores() {
  if (std::string named = variable("OLLAMA_MODELS"); !named.empty())
    return {named};
  llvm::SmallString<128> own;
  fs::expand_tilde("~/.ollama/models", own);
  return {own.str().str(), "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models",
          "/var/lib/ollama/models"};
}

/// Its host, namespace, model and tag; none if it is no name.
static SmallVector<StringRef> ollamaPartsOf(StringRef name) {
  SmallVector<StringRef> parts;
  name.split(parts, '/');
  auto [model, tag] = parts.back().split(':');
  bool hasTag = parts.back().contains(':');
  parts.back() = model;
  parts.push_back(hasTag ? tag : "latest");
  if (parts.size() == 2)
    parts.insert(parts.begin(), "library");
  if (parts.size() == 3)
    parts.insert(parts.begin(), "registry.ollama.ai");
  auto isPart = [](StringRef part) {
    return !part.empty() && (llvm::isAlnum(part[0]) || part[0] == '_') &&
           llvm::all_of(part,
                        [](char c) { return llvm::isAlnum(c) || StringRef("_-.:").contains(c); });
  };
  if (parts.size() != 4 || !llvm::all_of(parts, isPart))
    parts.clear();
  return parts;
}

bool isOllamaName(StringRef name) { return !ollamaPartsOf(name).empty(); }

static std::vector<std::string> namesInFolder(StringRef folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end && !error;
       entry.increment(error))
    names.push_back(llvm::sys::path::filename(entry->path()).str());
  llvm::sort(names);
  return names;
}

/// Ollama's names ignore case. Empty if there is no such file or folder.
static std::string manifestPathIn(StringRef store, ArrayRef<StringRef> parts) {
  std::string path = store.str() + "/manifests";
  for (StringRef part : parts) {
    std::vector<std::string> names = namesInFolder(path);
    auto found =
        llvm::find_if(names, [&](StringRef each) { return each.equals_insensitive(part); });
    if (found == names.end())
      return "";
    path += "/" + *found;
  }
  return path;
}

bool isInOllamaStore(StringRef name) {
  SmallVector<StringRef> parts = ollamaPartsOf(name);
  return !parts.empty() && llvm::any_of(ollamaStores(), [&](StringRef store) {
    return !manifestPathIn(store, parts).empty();
  });
}

static llvm::Expected<llvm::json::Object> readJsonObject(const std::string &path) {
  uint64_t size = 0;
  if (!fs::is_regular_file(path) || fs::file_size(path, size) || size > limits::RecipeBytes)
    return llvm::createStringError(fmt::format("`{}` is missing, or is no small file", path));
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return llvm::createFileError(path, file.getError());
  std::string text = decodeText((*file)->getBuffer());
  if (!nestsDeeperThan(text, limits::JsonNesting))
    if (auto json = llvm::expectedToOptional(llvm::json::parse(text));
        json && json->getAsObject()) {
      avoidIntegerOverflow(*json);
      return *json->getAsObject();
    }
  return llvm::createStringError(fmt::format("`{}` is not a JSON object", path));
}

static llvm::Error addOllamaLayer(OllamaModel &model, StringRef store,
                                  const llvm::json::Object &layer) {
  StringRef kind = layer.getString("mediaType").value_or("");
  StringRef digest = layer.getString("digest").value_or("");
  if (!kind.consume_front("application/vnd.ollama.image.") ||
      !llvm::is_contained({"model", "projector", "adapter", "params"}, kind))
    return llvm::Error::success();
  if (!digest.consume_front("sha256:") || digest.empty() || !llvm::all_of(digest, llvm::isHexDigit))
    return llvm::createStringError(
        fmt::format("its manifest has no digest for its {} layer", kind));
  std::string blob = fmt::format("{}/blobs/sha256-{}", store, digest);
  if (!fs::is_regular_file(blob))
    return llvm::createStringError(
        fmt::format("its {} layer is not at `{}`; pull it again", kind, blob));
  if (kind == "adapter") {
    model.adapters.push_back(blob);
  } else if (kind == "params") {
    llvm::Expected<llvm::json::Object> parameters = readJsonObject(blob);
    if (!parameters)
      return parameters.takeError();
    for (const auto &[key, value] : *parameters)
      if (std::optional<int64_t> number = value.getAsInteger())
        model.parameters[key.str()] = *number;
  } else if (!std::exchange(kind == "model" ? model.weights : model.projector, blob).empty()) {
    return llvm::createStringError(fmt::format("it has more than one {} layer", kind));
  }
  return llvm::Error::success();
}

static llvm::Expected<OllamaModel> readManifest(StringRef store, const std::string &path) {
  llvm::Expected<llvm::json::Object> manifest = readJsonObject(path);
  if (!manifest)
    return manifest.takeError();
  OllamaModel model;
  if (const llvm::json::Array *layers = manifest->getArray("layers"))
    for (const llvm::json::Value &layer : *layers)
      if (const llvm::json::Object *object = layer.getAsObject())
        if (llvm::Error error = addOllamaLayer(model, store, *object))
          return error;
  if (model.weights.empty())
    return llvm::createStringError("it has no GGUF file, as a cloud model has none");
  return model;
}

llvm::Expected<OllamaModel> findOllamaModel(StringRef name) {
  SmallVector<StringRef> parts = ollamaPartsOf(name);
  if (parts.empty())
    return llvm::createStringError("it is no name that Ollama takes");
  std::vector<std::string> stores = ollamaStores();
  std::vector<std::string> tags;
  for (const std::string &store : stores) {
    if (std::string path = manifestPathIn(store, parts); !path.empty())
      return readManifest(store, path);
    if (std::string folder = manifestPathIn(store, ArrayRef(parts).drop_back()); !folder.empty())
      llvm::append_range(tags, namesInFolder(folder));
  }
  auto quoted = [](ArrayRef<std::string> words, StringRef conjunction) {
    return alternatives(SmallVector<StringRef>(words.begin(), words.end()), conjunction);
  };
  if (!tags.empty())
    return llvm::createStringError(
        fmt::format("it has that model only as {}", quoted(tags, "and")));
  return llvm::createStringError(fmt::format(
      "it is not in {}; pull it, or name the store in OLLAMA_MODELS", quoted(stores, "or")));
}

} // namespace willfit::hub
