#include "Hub/Name.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::hub {

static bool isNameCharacter(char c) { return llvm::isAlnum(c) || StringRef("_-.").contains(c); }

bool isNamePart(StringRef text) {
  return !text.empty() && text.size() <= 96 && llvm::all_of(text, isNameCharacter) &&
         text.trim("-.") == text && !text.contains("--") && !text.contains("..");
}

bool endsLikeFile(StringRef text) {
  static constexpr auto Endings =
      std::to_array<StringRef>({".wf", ".json", ".onnx", ".keras", ".h5", ".hdf5", ".py", ".ipynb",
                                ".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".gguf"});
  return llvm::any_of(Endings, [&](StringRef each) { return text.ends_with_insensitive(each); });
}

std::optional<Name> parseName(StringRef text) {
  auto [repository, revision] = text.split('@');
  auto [first, second] = repository.split('/');
  if (!isNamePart(first) || (repository.contains('/') && !isNamePart(second)) ||
      repository.ends_with(".git") || endsLikeFile(text))
    return std::nullopt;
  return Name{repository, text.contains('@') ? revision : "main"};
}

bool isRevision(StringRef text) {
  return !text.empty() && text.size() <= 200 && text.trim("/.") == text && !text.contains("..") &&
         llvm::none_of(text, [](unsigned char c) { return c <= ' '; });
}

bool isCommit(StringRef text) {
  return !text.empty() && text.size() <= 64 && llvm::all_of(text, llvm::isAlnum);
}

bool isFileName(StringRef text) {
  auto isPart = [](StringRef part) {
    return !part.empty() && !part.starts_with(".") &&
           llvm::none_of(part, [](unsigned char c) { return c < ' ' || c == '\\'; });
  };
  return text.size() <= 400 && llvm::all_of(llvm::split(text, '/'), isPart);
}

std::string escapedRevision(const Name &name) { return escapedPart(name.revision); }

std::string escapedPart(StringRef text) {
  std::string escaped;
  for (char c : text)
    escaped += isNameCharacter(c) ? std::string(1, c) : "%" + llvm::toHex(StringRef(&c, 1));
  return escaped;
}

} // namespace willfit::hub
