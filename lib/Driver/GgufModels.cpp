#include "Driver/GgufModels.h"

#include "Driver/Status.h"
#include "Hub/Cache.h"
#include "Hub/Hub.h"
#include "Hub/Ollama.h"
#include "Import/Gguf/Header.h"
#include "Import/Import.h"
#include "Support/Text.h"

#include <llvm/Support/MemoryBuffer.h>

namespace willfit {

std::optional<StringRef> ollamaNameOf(StringRef model) {
  if (!hub::isAbsent(model) || model.starts_with("zoo:"))
    return std::nullopt;
  if (model.consume_front("ollama:"))
    return model;
  auto [name, tag] = model.split(':');
  if (hub::endsLikeFile(name) || model.starts_with("hf.co/") || !hub::isOllamaName(model))
    return std::nullopt;
  // `org/name` alone is always the Hub's, and `name:tag` can be nothing else.
  bool isOllamas = name.contains('/')
                       ? !tag.empty() && hub::isInOllamaStore(model)
                       : (!tag.empty() && hub::isAbsent(name)) || hub::isInOllamaStore(model);
  return isOllamas ? std::optional(model) : std::nullopt;
}

[[noreturn]] static void refuseFromHub(const hub::GgufName &name, StringRef reason) {
  throw UsageError{fmt::format("cannot read `{}`{} from the Hugging Face Hub: {}",
                               StringRef(name.text()).drop_front(StringRef("hf.co/").size()),
                               name.hasHost ? "" : ", which is not a local path,", reason)};
}

template <typename Value>
static Value takeFromHub(llvm::Expected<Value> value, const hub::GgufName &name) {
  if (!value)
    refuseFromHub(name, llvm::toString(value.takeError()));
  return std::move(*value);
}

static std::string headerPathOf(const hub::GgufRepository &repository, const hub::GgufName &name,
                                StringRef file) {
  auto measure = [&](StringRef start) -> size_t {
    try {
      if (start.size() >= sizeof(uint32_t) && !gguf::isGguf(start))
        refuse("it is no GGUF file; a proxy or a login page may be in the way");
      std::variant<gguf::Header, gguf::Truncated> read = gguf::readHeader(start);
      if (const auto *header = std::get_if<gguf::Header>(&read))
        return header->length;
      return std::max<size_t>(std::get<gguf::Truncated>(read).leastBytes, start.size() + 1);
    } catch (const ImportError &error) {
      refuseFromHub(name, fmt::format("`{}` cannot be used: {}", file, error.message));
    }
  };
  return takeFromHub(repository.pathOf(gguf::partPaths(file), measure), name);
}

/// A mistyped path into a folder that exists is not sent to the Hub.
static std::optional<hub::GgufName> ggufNameOf(StringRef model) {
  std::optional<hub::GgufName> name = hub::parseGgufName(model);
  if (!name || !hub::isAbsent(model) ||
      (!name->hasHost && !name->file.empty() && !hub::isAbsent(model.split('/').first)))
    return std::nullopt;
  return name;
}

GgufShelf::GgufShelf(hub::GgufName name, hub::GgufRepository repository)
    : name(std::move(name)), quantizations(hub::quantizationsAmong(repository.files)),
      repository(std::move(repository)) {}

GgufShelf::GgufShelf(const hub::GgufName &name)
    : GgufShelf(name, takeFromHub(hub::GgufRepository::open(name), name)) {}

void GgufShelf::refuse(StringRef reason) const { refuseFromHub(name, reason); }

static std::optional<GgufShelf> shelfIfAny(const hub::GgufName &name) {
  if (auto repository = llvm::expectedToOptional(hub::GgufRepository::open(name)))
    if (GgufShelf shelf(name, *repository); !shelf.quantizations.empty())
      return shelf;
  return std::nullopt;
}

/// Nothing if the repository has a config.
static std::optional<GgufShelf> shelfInPlaceOfConfig(StringRef model, const hub::GgufName &name) {
  llvm::Error error = hub::resolve(hubNameOf(model)).takeError();
  if (!error)
    return std::nullopt;
  std::string message = llvm::toString(std::move(error));
  if (StringRef(message).contains(hub::WithoutConfig) || hub::GgufRepository::isCached(name))
    if (std::optional<GgufShelf> shelf = shelfIfAny(name))
      return shelf;
  throw UsageError{message};
}

std::optional<GgufShelf> GgufShelf::openWhole(StringRef model) {
  std::optional<hub::GgufName> name = ggufNameOf(model);
  if (!name || !name->tag.empty() || !name->file.empty())
    return std::nullopt;
  // One so named often has its source's config too.
  return StringRef(name->repository).contains_insensitive("gguf")
             ? shelfIfAny(*name)
             : shelfInPlaceOfConfig(model, *name);
}

std::string hubNameOf(StringRef model) {
  std::optional<hub::GgufName> name = ggufNameOf(model);
  if (!name || !name->hasHost)
    return model.str();
  return name->repository + (name->revision == "main" ? "" : "@" + name->revision);
}

const hub::Quantization &GgufShelf::only() const {
  std::vector<hub::Quantization> meant = hub::matching(quantizations, name);
  if (meant.size() == 1)
    return *llvm::find_if(quantizations,
                          [&](const auto &each) { return each.parts == meant[0].parts; });
  if (quantizations.empty())
    refuse("it has no GGUF model");
  std::vector<std::string> endings;
  for (const hub::Quantization &each : meant.empty() ? quantizations : meant)
    endings.push_back(each.tag.empty() ? "/" + each.parts[0] : ":" + each.tag);
  refuse(fmt::format(
      "{}; put {} after `{}`", meant.empty() ? "it has no such model" : "it has several models",
      alternatives(SmallVector<StringRef>(endings.begin(), endings.end())), name.repository));
}

GgufFiles GgufShelf::fetch(const hub::Quantization &quantization, bool wantsProjector) const {
  hub::GgufName exact{name.repository, name.revision};
  // llama.cpp's `-hf` takes no revision, so the command to run then needs the file.
  if (quantization.tag.empty() || name.revision != "main" || !name.file.empty())
    exact.file = quantization.parts[0];
  else
    exact.tag = quantization.tag;
  GgufFiles files{exact.text(), headerPathOf(repository, name, quantization.parts[0])};
  if (std::string projector = hub::projectorFor(quantization.parts[0], repository.files);
      wantsProjector && !projector.empty())
    files.projector = headerPathOf(repository, name, projector);
  return files;
}

static GgufFiles findInOllama(StringRef name, bool wantsProjector) {
  std::string whole = "ollama:" + name.str();
  // Ollama would pull it from the Hub.
  if (std::optional<hub::GgufName> remote = hub::parseGgufName(name);
      remote && remote->hasHost && !hub::isInOllamaStore(name)) {
    remote->tag = remote->tag.empty() && remote->file.empty() ? "latest" : remote->tag;
    GgufShelf shelf(*remote);
    GgufFiles files = shelf.fetch(shelf.only(), wantsProjector);
    return {whole, files.path, files.projector};
  }
  llvm::Expected<hub::OllamaModel> model = hub::findOllamaModel(name);
  if (!model)
    throw UsageError{
        fmt::format("cannot read `{}`, which is not a local path, from Ollama's store: {}", name,
                    llvm::toString(model.takeError()))};
  return {whole, model->weights, wantsProjector ? model->projector : ""};
}

std::optional<GgufFiles> findGguf(StringRef model, bool wantsProjector) {
  if (std::optional<StringRef> name = ollamaNameOf(model))
    return findInOllama(*name, wantsProjector);
  std::optional<hub::GgufName> name = ggufNameOf(model);
  if (!name)
    return std::nullopt;
  std::optional<GgufShelf> shelf = name->tag.empty() && name->file.empty()
                                       ? shelfInPlaceOfConfig(model, *name)
                                       : GgufShelf(*name);
  return shelf ? std::optional(shelf->fetch(shelf->only(), wantsProjector)) : std::nullopt;
}

int64_t tensorBytesAt(StringRef path) {
  int64_t bytes = 0;
  for (const std::string &part : gguf::partPaths(path))
    if (auto file = llvm::MemoryBuffer::getFile(part, false, /*RequiresNullTerminator=*/false)) {
      std::variant<gguf::Header, gguf::Truncated> read = gguf::readHeader((*file)->getBuffer());
      if (const auto *header = std::get_if<gguf::Header>(&read))
        bytes += header->tensorBytes();
    }
  return bytes;
}

std::string findProjector(StringRef projector) {
  std::optional<hub::GgufName> name = ggufNameOf(projector);
  if (!name || name->file.empty())
    return projector.str();
  return headerPathOf(takeFromHub(hub::GgufRepository::open(*name), *name), *name, name->file);
}

} // namespace willfit
