#include "Hub/Environment.h"

#include "Support/Encoding.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/Regex.h>

namespace willfit::hub {

std::string variable(StringRef name) { return llvm::sys::Process::GetEnv(name).value_or(""); }

static bool isSwitchedOn(StringRef name) {
  return llvm::is_contained({"1", "ON", "YES", "TRUE"}, StringRef(variable(name)).upper());
}

/// Python's `expandvars(expanduser(path))`: a file of variables leaves `~` and `$USER` in them.
static std::string expandPath(StringRef path) {
  llvm::SmallString<128> withHome;
  llvm::sys::fs::expand_tilde(path, withHome);
  llvm::Regex reference(R"(\$([A-Za-z0-9_]+|\{[^}]*\}))");
  std::string expanded;
  StringRef rest = withHome;
  for (SmallVector<StringRef> match; reference.match(rest, &match);) {
    expanded.append(rest.begin(), match[0].begin());
    expanded += llvm::sys::Process::GetEnv(match[1].trim("{}")).value_or(match[0].str());
    rest = rest.drop_front(match[0].end() - rest.begin());
  }
  return expanded + rest.str();
}

static std::string pathIn(StringRef name, const std::string &fallback) {
  std::string path = variable(name);
  return path.empty() ? fallback : expandPath(path);
}

static std::string homeFolder() {
  return pathIn("HF_HOME", pathIn("XDG_CACHE_HOME", expandPath("~/.cache")) + "/huggingface");
}

std::string hubCacheFolder() {
  return pathIn("HF_HUB_CACHE", pathIn("HUGGINGFACE_HUB_CACHE", homeFolder() + "/hub"));
}

std::string assetsFolder() {
  return pathIn("HF_ASSETS_CACHE", pathIn("HUGGINGFACE_ASSETS_CACHE", homeFolder() + "/assets"));
}

std::string llamaCacheFolder() {
#ifdef __APPLE__
  return pathIn("LLAMA_CACHE", expandPath("~/Library/Caches/llama.cpp"));
#else
  return pathIn("LLAMA_CACHE", pathIn("XDG_CACHE_HOME", expandPath("~/.cache")) + "/llama.cpp");
#endif
}

StringRef offlineVariable() {
  StringRef name = variable("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  return isSwitchedOn(name) ? name : "";
}

std::string endpoint() {
  std::string url = variable("HF_ENDPOINT");
  return url.empty() ? "https://huggingface.co" : StringRef(url).trim().rtrim('/').str();
}

static std::string cleanToken(StringRef bytes) {
  std::string text = decodeText(bytes);
  llvm::erase_if(text, [](char c) { return c == '\r' || c == '\n'; });
  return StringRef(text).trim().str();
}

Token findToken() {
  if (isSwitchedOn("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    return {};
  for (StringRef name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})
    if (std::string secret = cleanToken(variable(name)); !secret.empty())
      return {secret, name.str()};
  std::string path = pathIn("HF_TOKEN_PATH", homeFolder() + "/token");
  auto file = llvm::MemoryBuffer::getFile(path);
  return {file ? cleanToken((*file)->getBuffer()) : "", fmt::format("`{}`", path)};
}

} // namespace willfit::hub
