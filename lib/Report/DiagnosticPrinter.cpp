// Diagnostics as a compiler prints them: the message, the source line, a caret range and fix-its.
#include "Report/Report.h"
#include "Support/Text.h"

#include <llvm/Support/raw_ostream.h>

namespace willfit {

static size_t characterStart(StringRef text, size_t offset) {
  while (offset > 0 && offset < text.size() && (text[offset] & 0xC0) == 0x80)
    --offset;
  return offset;
}

static void printSnippet(raw_ostream &out, const Remark &remark, const Position &at) {
  // Of a very long line, only the part around the caret is shown.
  constexpr size_t Widest = 200;
  size_t caret = remark.range.begin - at.lineOffset;
  size_t first = caret < Widest - 20 ? 0 : characterStart(at.lineText, caret - (Widest / 2));
  StringRef shown = at.lineText.slice(first, characterStart(at.lineText, first + Widest));
  auto columnOf = [&](uint32_t offset) {
    return displayWidth(printable(shown.take_front(offset - at.lineOffset - first)));
  };
  auto underline = [&](const std::string &marks) {
    out << "      | ";
    out.changeColor(raw_ostream::GREEN, true) << marks;
    out.resetColor() << '\n';
  };
  out << fmt::format("{:5} | {}{}\n", at.line, printable(shown),
                     first + shown.size() < at.lineText.size() ? "..." : "");
  std::string marks = std::string(columnOf(remark.range.begin), ' ') + '^';
  marks.resize(std::max(marks.size(), columnOf(remark.range.end)), '~');
  underline(marks);
  std::string fixes;
  for (const FixIt &fix : remark.fixIts) {
    if (fix.replacement.empty() || StringRef(fix.replacement).contains('\n') ||
        fix.range.begin < at.lineOffset + first ||
        fix.range.begin > at.lineOffset + first + shown.size())
      continue;
    fixes.append(
        columnOf(fix.range.begin) - std::min(displayWidth(fixes), columnOf(fix.range.begin)), ' ');
    fixes += printable(fix.replacement);
  }
  if (!fixes.empty())
    underline(fixes);
}

static void printRemark(raw_ostream &out, const Remark &remark, SourceRange fallback,
                        Severity severity, StringRef code, const SourceManager &sources,
                        bool showsSource) {
  printBold(out, printable(sources.describe(remark.range ? remark.range : fallback)) + ": ");
  out.changeColor(severity == Severity::Error     ? raw_ostream::RED
                  : severity == Severity::Warning ? raw_ostream::MAGENTA
                                                  : raw_ostream::CYAN,
                  true)
      << severityName(severity) << ": ";
  out.resetColor();
  if (code.empty())
    out << printable(remark.message);
  else
    printBold(out, fmt::format("{} [{}]", printable(remark.message), code));
  out << '\n';
  if (Position at = sources.position(remark.range.begin); at.file && showsSource)
    printSnippet(out, remark, at);
}

void printDiagnostic(raw_ostream &out, const Diagnostic &diagnostic, const SourceManager &sources,
                     const WarningPolicy &warnings, bool showsSource) {
  printRemark(out, diagnostic, {}, warnings.severityOf(diagnostic), diagnostic.kind().code, sources,
              showsSource);
  for (const Remark &note : diagnostic.notes)
    printRemark(out, note, diagnostic.range, Severity::Note, "", sources, showsSource);
}

void printError(raw_ostream &out, const Remark &error, const SourceManager &sources,
                bool showsSource) {
  printRemark(out, error, {}, Severity::Error, "", sources, showsSource);
}

} // namespace willfit
