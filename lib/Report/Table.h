// Rows of text, written as aligned columns, Markdown or CSV. Names from a model stay text in each.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

class Table {
public:
  enum class Align : uint8_t { Left, Right };
  struct Column {
    std::string title;
    Align align = Align::Left;
  };

  explicit Table(std::vector<Column> columns) : columns(std::move(columns)) {}
  void add(std::vector<std::string> row) { rows.push_back(std::move(row)); }
  /// In text, a longer table then shows only its first and last rows, and the `hint` between them.
  void foldTo(size_t count, StringRef hint);

  /// The header is left out if no column has a title.
  void printText(raw_ostream &out, unsigned indent = 0) const;
  void printMarkdown(raw_ostream &out) const;
  void printCsv(raw_ostream &out) const;

private:
  std::vector<std::string> titles() const;

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
  /// The line that stands for the rows folded away, and the row that it goes before.
  std::string gap;
  size_t gapIndex = SIZE_MAX;
};

std::string escapeMarkdown(StringRef text);
/// In bold, if the stream has colours.
void printBold(raw_ostream &out, StringRef text);

} // namespace willfit
