#include "Report/Annotations.h"

#include "Support/Text.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/raw_ostream.h>

namespace willfit {

Position CheckResults::placeInFile(SourceRange range) const {
  Position at = sources.position(range.begin);
  return at.file && at.file->isOnDisk() ? at : Position();
}

std::string CheckResults::pathOf(StringRef name) const {
  llvm::SmallString<128> path(name);
  llvm::sys::path::remove_dots(path, /*remove_dot_dot=*/true);
  StringRef inside = path;
  return (inside.consume_front(root) && !root.empty() && inside.consume_front("/") ? inside
                                                                                   : path.str())
      .str();
}

SourceRange CheckResults::anchorOf(const Diagnostic &diagnostic) const {
  if (placeInFile(diagnostic.range).file)
    return diagnostic.range;
  for (const Remark &note : diagnostic.notes)
    if (placeInFile(note.range).file)
      return note.range;
  return {};
}

StringRef CheckResults::inputOf(const Diagnostic &diagnostic) const {
  const SourceFile *file = sources.position(diagnostic.origin.begin).file;
  StringRef name = file ? StringRef(file->name) : "";
  name.consume_back(ImportedSuffix);
  return name;
}

/// A property's value must also have its `:` and `,` escaped.
static std::string escapeCommand(StringRef text, StringRef alsoEscaped = "") {
  std::string escaped;
  for (char c : text)
    if (StringRef("%\r\n").contains(c) || alsoEscaped.contains(c))
      escaped += fmt::format("%{:02X}", static_cast<int>(c));
    else
      escaped += c;
  return escaped;
}

void printGithubCommands(raw_ostream &out, const CheckResults &results) {
  const SourceManager &sources = results.sources;
  for (const std::string &failure : results.failures)
    out << "::error title=willfit::" << escapeCommand(printable(failure)) << '\n';
  for (const Diagnostic &diagnostic : results.diagnostics) {
    Severity severity = results.warnings.severityOf(diagnostic);
    out << "::" << (severity == Severity::Note ? "notice" : severityName(severity)) << ' ';
    SourceRange anchor = results.anchorOf(diagnostic);
    if (Position begin = sources.position(anchor.begin); begin.file) {
      Position end = sources.position(anchor.end);
      out << fmt::format("file={},line={},",
                         escapeCommand(printable(results.pathOf(begin.file->name)), ":,"),
                         begin.line);
      // GitHub takes columns only within one line, and counts the last one in.
      if (begin.line == end.line)
        out << fmt::format("col={},endColumn={},", begin.column,
                           std::max(begin.column, end.column - 1));
      else
        out << fmt::format("endLine={},", end.line);
    } else if (StringRef file = results.inputOf(diagnostic);
               !file.empty() && !file.starts_with("zoo:")) {
      out << fmt::format("file={},", escapeCommand(printable(results.pathOf(file)), ":,"));
    }
    auto place = [&](SourceRange range) {
      return range && range != anchor ? sources.describe(range) + ": " : "";
    };
    std::string message = printable(fmt::format("{}{} [{}]", place(diagnostic.range),
                                                diagnostic.message, diagnostic.kind().code));
    for (const Remark &note : diagnostic.notes)
      message += '\n' + printable(fmt::format("{}note: {}", place(note.range), note.message));
    out << "title=" << diagnostic.kind().code << "::" << escapeCommand(message) << '\n';
  }
}

} // namespace willfit
