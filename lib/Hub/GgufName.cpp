#include "Hub/GgufName.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Regex.h>

#include <map>

namespace willfit::hub {

std::string GgufName::text() const {
  return fmt::format("hf.co/{}{}{}", repository, revision == "main" ? "" : "@" + revision,
                     !file.empty() ? "/" + file
                     : tag.empty() ? ""
                                   : ":" + tag);
}

static std::string withoutEscapes(StringRef text) {
  std::string plain;
  for (; !text.empty(); text = text.drop_front())
    if (uint8_t byte = 0;
        text.size() > 2 && text[0] == '%' && llvm::tryGetHexFromNibbles(text[1], text[2], byte)) {
      plain += static_cast<char>(byte);
      text = text.drop_front(2);
    } else {
      plain += text[0];
    }
  return plain;
}

std::optional<GgufName> parseGgufName(StringRef text) {
  GgufName name;
  bool isAddress = text.consume_front("https://") || text.consume_front("http://");
  name.hasHost = llvm::any_of(
      std::to_array<StringRef>({"hf.co/", "huggingface.co/", "www.huggingface.co/", "hf://"}),
      [&](StringRef host) { return text.consume_front(host); });
  if (isAddress && !name.hasHost)
    return std::nullopt;
  if (name.hasHost)
    text = text.take_front(text.find_first_of("?#")).rtrim('/');
  size_t slash = text.find('/');
  if (slash == StringRef::npos)
    return std::nullopt;
  size_t end = text.find_first_of("/:", slash + 1);
  std::optional<Name> repository = parseName(text.take_front(end));
  if (!repository)
    return std::nullopt;
  name.repository = repository->repository;
  name.revision = repository->revision;
  StringRef rest = text.substr(end);
  if (name.hasHost && (rest.consume_front("/blob/") || rest.consume_front("/resolve/") ||
                       rest.consume_front("/tree/"))) {
    name.revision = withoutEscapes(rest.split('/').first);
    rest = rest.substr(rest.find('/'));
  }
  if (rest.consume_front(":")) {
    name.tag = rest;
    if (!isNamePart(rest))
      return std::nullopt;
  } else if (rest.consume_front("/")) {
    name.file = name.hasHost ? withoutEscapes(rest) : rest.str();
    if (!rest.ends_with_insensitive(".gguf") || !isFileName(name.file))
      return std::nullopt;
  }
  return isRevision(name.revision) ? std::optional(name) : std::nullopt;
}

StringRef stemOf(StringRef file) {
  static const llvm::Regex Ending("(-[0-9]{5}-of-[0-9]{5})?\\.gguf$", llvm::Regex::IgnoreCase);
  SmallVector<StringRef> match;
  return Ending.match(file, &match) ? file.drop_back(match[0].size()) : file;
}

std::string quantizationOf(StringRef file) {
  static const llvm::Regex Label(
      "[-._/]((UD-)?((I|T)?Q[0-9](_[A-Z0-9]+)*|BF16|FP?16|FP?32|(MX|NV)FP4(_MOE)?))[-./]");
  std::string padded = "/" + stemOf(file).upper() + "/";
  std::string last;
  StringRef rest = padded;
  for (SmallVector<StringRef> match; Label.match(rest, &match);
       rest = rest.drop_front(match[1].end() - rest.begin()))
    last = match[1];
  return last;
}

static bool isProjector(StringRef file) {
  return llvm::sys::path::filename(file).contains_insensitive("mmproj");
}

std::vector<Quantization> quantizationsAmong(ArrayRef<std::string> files) {
  std::map<std::string, std::vector<std::string>> models;
  for (StringRef file : files) {
    StringRef stem = stemOf(file);
    bool isPart = file.size() - stem.size() > StringRef(".gguf").size();
    StringRef base = llvm::sys::path::filename(stem);
    bool isMatrix = base.contains_insensitive("imatrix") && quantizationOf(file).empty();
    if (!isProjector(file) && !isMatrix)
      models[stem.str() + (isPart ? file.substr(file.rfind('-')).str() : "")].push_back(file.str());
  }
  std::vector<Quantization> all;
  std::map<std::string, size_t> uses;
  for (auto &parts : llvm::make_second_range(models)) {
    llvm::sort(parts);
    ++uses[all.emplace_back(quantizationOf(parts[0]), parts).tag];
  }
  for (Quantization &each : all)
    if (uses[each.tag] > 1)
      each.tag.clear();
  return all;
}

std::vector<Quantization> matching(ArrayRef<Quantization> all, const GgufName &name) {
  std::vector<Quantization> found;
  auto keep = [&](function_ref<bool(StringRef file)> isMeant) {
    if (found.empty())
      llvm::copy_if(all, std::back_inserter(found),
                    [&](const Quantization &each) { return llvm::any_of(each.parts, isMeant); });
  };
  if (name.tag.empty()) {
    keep([&](StringRef file) { return name.file.empty() || file == name.file; });
    return found;
  }
  bool isDefault = name.tag == "latest";
  std::string tag = isDefault ? "Q4_K_M" : StringRef(name.tag).upper();
  keep([&](StringRef file) { return quantizationOf(file) == tag; });
  keep([&](StringRef file) { return quantizationOf(file) == "UD-" + tag; });
  keep([&](StringRef file) { return llvm::sys::path::filename(file).equals_insensitive(tag); });
  // Releases of llama.cpp differ in what they fall back on, so it is not guessed.
  keep([&](StringRef) { return isDefault; });
  return found;
}

static int bitsOf(StringRef file) {
  std::string label = quantizationOf(file);
  StringRef digits = StringRef(label).drop_until(llvm::isDigit);
  int bits = 0;
  return digits.consumeInteger(10, bits) ? 16 : bits;
}

std::string projectorFor(StringRef file, ArrayRef<std::string> files) {
  std::string best;
  std::pair<int64_t, int> leastDistance{INT64_MAX, 0};
  for (StringRef each : files) {
    StringRef folder = each.take_front(each.rfind('/') + 1);
    std::pair distance(-static_cast<int64_t>(folder.size()), std::abs(bitsOf(each) - bitsOf(file)));
    if (isProjector(each) && file.starts_with(folder) && distance < leastDistance) {
      leastDistance = distance;
      best = each;
    }
  }
  return best;
}

} // namespace willfit::hub
