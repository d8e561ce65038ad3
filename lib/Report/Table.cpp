#include "Report/Table.h"

#include "Support/Text.h"

#include <llvm/Support/raw_ostream.h>

namespace willfit {

void printBold(raw_ostream &out, StringRef text) {
  out.changeColor(raw_ostream::SAVEDCOLOR, true) << text;
  out.resetColor();
}

std::vector<std::string> Table::titles() const {
  return {llvm::map_iterator(columns.begin(), std::mem_fn(&Column::title)),
          llvm::map_iterator(columns.end(), std::mem_fn(&Column::title))};
}

void Table::foldTo(size_t count, StringRef hint) {
  if (rows.size() <= count)
    return;
  size_t hidden = rows.size() - count + 1;
  gapIndex = count * 2 / 3;
  gap = fmt::format("... {} more rows; {}", hidden, hint);
  auto first = rows.begin() + static_cast<ptrdiff_t>(gapIndex);
  rows.erase(first, first + static_cast<ptrdiff_t>(hidden));
}

void Table::printText(raw_ostream &out, unsigned indent) const {
  std::vector<size_t> widths(columns.size());
  auto measure = [&](ArrayRef<std::string> row) {
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, displayWidth(printable(cell)));
  };
  auto layOut = [&](ArrayRef<std::string> row) {
    std::string line(indent, ' ');
    for (auto [column, width, raw] : llvm::zip(columns, widths, row)) {
      std::string cell = printable(raw);
      std::string fill(width - displayWidth(cell), ' ');
      line += (column.align == Align::Right ? fill + cell : cell + fill) + "  ";
    }
    return StringRef(line).rtrim().str();
  };
  measure(titles());
  llvm::for_each(rows, measure);
  if (std::string header = layOut(titles()); !header.empty()) {
    printBold(out, header);
    out << '\n';
  }
  for (auto [index, row] : llvm::enumerate(rows))
    out << (index == gapIndex ? gap + '\n' : "") << layOut(row) << '\n';
}

std::string escapeMarkdown(StringRef text) {
  std::string escaped;
  for (char c : printable(text)) {
    if (StringRef("\\|*`<>&").contains(c) || (c == '(' && StringRef(escaped).ends_with("]")))
      escaped += '\\';
    escaped += c;
  }
  return escaped;
}

void Table::printMarkdown(raw_ostream &out) const {
  auto print = [&](ArrayRef<std::string> row) {
    out << "| "
        << joinMapped(
               row, [](StringRef cell) { return escapeMarkdown(cell.trim()); }, " | ")
        << " |\n";
  };
  print(titles());
  out << "| "
      << joinMapped(
             columns,
             [](const Column &column) { return column.align == Align::Right ? "---:" : "---"; },
             " | ")
      << " |\n";
  llvm::for_each(rows, print);
}

static std::string escapeCsv(StringRef cell) {
  // A spreadsheet would run a cell that begins like a formula.
  std::string text =
      (!cell.empty() && StringRef("=+-@").contains(cell.front()) ? "'" : "") + printable(cell);
  if (text.find_first_of(",\"") == std::string::npos)
    return text;
  std::string quoted = "\"";
  for (char c : text)
    quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

void Table::printCsv(raw_ostream &out) const {
  out << joinMapped(titles(), escapeCsv, ",") << '\n';
  for (const std::vector<std::string> &row : rows)
    out << joinMapped(row, escapeCsv, ",") << '\n';
}

} // namespace willfit
