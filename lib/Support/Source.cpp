#include "Support/Source.h"

#include "Support/Encoding.h"
#include "Support/Text.h"

namespace willfit {

bool SourceFile::isOnDisk() const {
  return name != "<command line>" && !name.starts_with("zoo:") && !name.ends_with(ImportedSuffix);
}

const SourceFile &SourceManager::add(std::string name, StringRef bytes) {
  SourceFile &file =
      files.emplace_back(SourceFile{std::move(name), decodeText(bytes), nextBase, {0}});
  const std::string &text = file.text;
  bool hasReturns = StringRef(text).contains('\r');
  auto nextBreak = [&](size_t from) {
    return hasReturns ? StringRef(text).find_first_of("\r\n", from) : text.find('\n', from);
  };
  for (size_t i = nextBreak(0); i != StringRef::npos; i = nextBreak(i + 1))
    if (text[i] == '\n' || text[i + 1] != '\n')
      file.lineStarts.push_back(static_cast<uint32_t>(i + 1));
  nextBase += static_cast<uint32_t>(text.size()) + 1;
  return file;
}

const SourceFile *SourceManager::fileAt(uint32_t offset) const {
  auto after = llvm::partition_point(files, [&](const SourceFile &f) { return f.base <= offset; });
  return after == files.begin() ? nullptr : &*std::prev(after);
}

Position SourceManager::position(uint32_t offset) const {
  const SourceFile *file = fileAt(offset);
  if (!file)
    return {};
  uint32_t local = offset - file->base;
  auto next = llvm::upper_bound(file->lineStarts, local);
  uint32_t start = *std::prev(next);
  StringRef text = file->text;
  return {file, static_cast<unsigned>(next - file->lineStarts.begin()),
          static_cast<unsigned>(countCharacters(text.slice(start, local)) + 1),
          text.slice(start, text.find_first_of("\r\n", start)), file->base + start};
}

StringRef SourceManager::text(SourceRange range) const {
  const SourceFile *file = fileAt(range.begin);
  return file ? StringRef(file->text).slice(range.begin - file->base, range.end - file->base) : "";
}

SourceRange SourceManager::originOf(SourceRange range) const {
  auto found = origins.upper_bound(range.begin);
  bool isImported = found != origins.end() && found->second.first.begin <= range.begin;
  return isImported ? found->second.second : range;
}

std::string SourceManager::describe(SourceRange range) const {
  Position at = position(range.begin);
  return at.file ? fmt::format("{}:{}:{}", at.file->name, at.line, at.column) : "willfit";
}

} // namespace willfit
