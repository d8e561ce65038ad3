// Source text and positions in it. All files share one space of 32-bit byte offsets.
#pragma once

#include "Support/LLVM.h"

#include <deque>
#include <map>

namespace willfit {

/// A half-open range of offsets. Offset 0 belongs to no file.
struct SourceRange {
  uint32_t begin = 0;
  uint32_t end = 0;

  explicit operator bool() const { return begin != 0; }
  bool operator==(const SourceRange &) const = default;
  bool contains(SourceRange other) const { return begin <= other.begin && other.end <= end; }
  SourceRange through(SourceRange last) const { return {begin, last.end}; }
  SourceRange atBegin() const { return {begin, begin}; }
  SourceRange atEnd() const { return {end, end}; }
};

struct SourceFile {
  std::string name;
  /// Valid UTF-8, whatever the file's encoding was.
  std::string text;
  uint32_t base = 0;
  std::vector<uint32_t> lineStarts;

  SourceRange range(size_t begin, size_t end) const {
    return {base + static_cast<uint32_t>(begin), base + static_cast<uint32_t>(end)};
  }
  bool contains(SourceRange other) const { return range(0, text.size()).contains(other); }
  /// False for a flag, a file of the zoo, and the text that another format was turned into.
  bool isOnDisk() const;
};

/// Ends the name of the text that a file in another format was turned into.
constexpr StringRef ImportedSuffix = " (imported)";

struct Position {
  const SourceFile *file = nullptr;
  unsigned line = 0;
  /// Counted in characters, from 1.
  unsigned column = 0;
  /// The line without its terminator, and the offset at which it starts.
  StringRef lineText;
  uint32_t lineOffset = 0;
};

class SourceManager {
public:
  /// Takes UTF-8, UTF-16 with a byte-order mark, or Latin-1.
  const SourceFile &add(std::string name, StringRef bytes);
  /// Has no file if `offset` is 0.
  Position position(uint32_t offset) const;
  StringRef text(SourceRange range) const;
  /// `file:line:column`.
  std::string describe(SourceRange range) const;

  /// The text in `range` was imported from that in `origin`.
  void addOrigin(SourceRange range, SourceRange origin) { origins[range.end] = {range, origin}; }
  /// The range itself, unless it was imported.
  SourceRange originOf(SourceRange range) const;

private:
  const SourceFile *fileAt(uint32_t offset) const;

  std::deque<SourceFile> files;
  uint32_t nextBase = 1;
  /// By where the first range ends.
  std::map<uint32_t, std::pair<SourceRange, SourceRange>> origins;
};

} // namespace willfit
