#include "Syntax/SyntaxErrors.h"

#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/Unicode.h>

#include "Syntax/Antlr.h"

namespace willfit::syntax {
namespace {

class Explainer {
public:
  Explainer(const SourceFile &source, const Line &line, const ParseFailure &failure,
            Diagnostics &diagnostics)
      : source(source), line(line), tokens(line.tokens), failure(failure),
        diagnostics(diagnostics) {}

  void report() {
    if (!explainComment() && !explainBadToken() && !explainPython() && !explainHabit() &&
        !explainKeyword() && !explainBracket())
      explainExpectation();
  }

private:
  StringRef text(const Token &token) const {
    return StringRef(source.text)
        .slice(token.range.begin - source.base, token.range.end - source.base);
  }
  Diagnostic &error(SourceRange range, std::string message) {
    return diagnostics.report(Diag::Syntax, range, std::move(message));
  }
  bool atEnd() const { return failure.index >= tokens.size(); }
  bool expects(size_t type) const { return llvm::is_contained(failure.expected, type); }
  SourceRange place() const {
    return atEnd() ? tokens.back().range.atEnd() : tokens[failure.index].range;
  }

  /// The source from the token at `index` to the end of the file.
  StringRef textFrom(size_t index) const {
    return StringRef(source.text).substr(tokens[index].range.begin - source.base);
  }

  bool isProse(size_t first) const;
  bool explainComment();
  void explainCharacter(const Token &token);
  bool explainBadToken();
  bool explainPython();
  bool explainHabit();
  bool explainKeyword();
  bool explainBracket();
  void explainExpectation();

  const SourceFile &source;
  const Line &line;
  ArrayRef<Token> tokens;
  const ParseFailure &failure;
  Diagnostics &diagnostics;
};

constexpr std::array<StringRef, 6> CurlyQuotes{"“", "”", "‘", "’", "„", "´"};

/// Whether what begins at `first` reads as words rather than as an expression.
bool Explainer::isProse(size_t first) const {
  for (size_t i = first; i < tokens.size(); ++i)
    if (tokens[i].type == Grammar::STRAY || tokens[i].type == Grammar::OPEN_STRING ||
        (i == failure.index && i > first && llvm::isAlnum(text(tokens[i]).front()) &&
         llvm::isAlnum(text(tokens[i - 1]).front())))
      return true;
  return false;
}

/// `//` also divides, so it is taken for a comment only where that explains the failure.
bool Explainer::explainComment() {
  for (size_t i = 0; i < tokens.size() && i <= failure.index; ++i) {
    StringRef rest = textFrom(i);
    SourceRange range = tokens[i].range;
    if (text(tokens[i]) == "//" && (i == failure.index || isProse(i + 1)))
      error(range, "a comment starts with `#`").fix(range, "#");
    else if (rest.starts_with("/*") || rest.starts_with("*/"))
      error(range, "a comment starts with `#` and ends with its line; there is no `/* */`");
    else if (rest.starts_with("\"\"\"") || rest.starts_with("'''"))
      error(range, "there are no triple quotes; a comment starts with `#`");
    else if (rest.starts_with("```"))
      error(range, "this is the fence of a Markdown code block; remove the line");
    else
      continue;
    return true;
  }
  return false;
}

void Explainer::explainCharacter(const Token &token) {
  StringRef written = text(token);
  const llvm::UTF8 *at = written.bytes_begin();
  llvm::UTF32 c = 0;
  llvm::convertUTF8Sequence(&at, written.bytes_end(), &c, llvm::lenientConversion);
  auto replace = [&](std::string message, std::string with) {
    error(token.range, std::move(message)).fix(token.range, std::move(with));
  };
  constexpr llvm::UTF32 FullWidthOffset = 0xFEE0;
  if (llvm::is_contained(CurlyQuotes, written))
    replace("a curly quote cannot begin a string; use a straight one", "\"");
  else if (llvm::is_contained<StringRef>({"−", "–", "—", "‐", "‑"}, written))
    replace(fmt::format("`{}` is a dash, not a minus sign", written), "-");
  else if (written == "!")
    replace("negation is written `not`", "not ");
  else if (written == "×")
    replace("multiplication is written `*`", "*");
  else if (written == "…")
    replace("an ellipsis is written as three dots", "...");
  else if (written == "\\")
    error(token.range, "`\\` continues a line only as its last character");
  else if (FullWidthOffset + '!' <= c && c <= FullWidthOffset + '~')
    replace(fmt::format("`{}` is a full-width character; use the ASCII one", written),
            std::string(1, static_cast<char>(c - FullWidthOffset)));
  else if (c < 0x20 || (0x7F <= c && c < 0xA0))
    error(token.range, fmt::format("unexpected control character 0x{:02X}", c));
  else if (printable(written) != written || llvm::sys::unicode::isFormatting(static_cast<int>(c)))
    replace(fmt::format("unexpected invisible character U+{:04X}", c), "");
  else
    error(token.range, fmt::format("unexpected character `{}`", written));
}

bool Explainer::explainBadToken() {
  for (const Token &token : tokens) {
    if (token.type == Grammar::STRAY) {
      explainCharacter(token);
      return true;
    }
    if (token.type == Grammar::OPEN_STRING) {
      bool hasCurly =
          llvm::any_of(CurlyQuotes, [&](StringRef quote) { return text(token).contains(quote); });
      error(token.range, hasCurly ? "a curly quote cannot end a string; use a straight one"
                                  : "this string has no closing quote");
      return true;
    }
  }
  return false;
}

bool Explainer::explainPython() {
  const Token &first = tokens.front();
  StringRef word = text(first);
  if (word == "def" || word == "class")
    error(first.range,
          fmt::format("`{}` is Python; a model is written `model Name(...) {{ ... }}`", word));
  else if (word == "return")
    error(first.range, "a model returns its result with `output`").fix(first.range, "output");
  else if (word == "assert")
    error(first.range, "a condition is checked with `require`").fix(first.range, "require");
  else if (word == "while")
    error(first.range, "there is no `while`; loop with `for` over a range or a list");
  else if ((word == "from" || word == "import") && tokens.size() > 1 && text(tokens[1]) == "torch")
    error(first.range, "`torch`, `nn`, `F` and `math` need no import; remove the line");
  else if (word == "from")
    error(first.range, "`import \"file.wf\"` brings in all of a file's names; there is no `from`");
  else if (word == "raise" || word == "try" || word == "except")
    error(first.range, fmt::format("there is no `{}`; check a condition with `require`", word));
  else if (word == "@")
    error(first.range, "a decorator is Python; a model takes none");
  else if (failure.index == 2 && textFrom(1).starts_with("self."))
    error(tokens[1].range, "there is no `self`; give the name alone")
        .fix(tokens[1].range.through(tokens[2].range), "");
  else if (failure.index + 1 == tokens.size() && tokens.back().type == Grammar::COLON)
    error(place(), "a block is written in braces, not after a colon").fix(place(), " {");
  else
    return false;
  return true;
}

/// Expressions as other languages, or prose, have them.
bool Explainer::explainHabit() {
  if (failure.index == 0 || atEnd())
    return false;
  const Token &last = tokens[failure.index - 1];
  const Token &next = tokens[failure.index];
  SourceRange both = last.range.through(next.range);
  const ByteUnit *unit = findByteUnit(text(next));
  if (text(last) == "lambda") {
    error(last.range, "`lambda` is Python; write a `model`");
  } else if (text(last) == "f" && next.type == Grammar::STRING) {
    error(last.range, "there are no f-strings; use a plain string").fix(last.range, "");
  } else if (text(last) == text(next) && (text(last) == "&" || text(last) == "|")) {
    std::string word = text(last) == "&" ? "and" : "or";
    error(both, fmt::format("`{0}{0}` is written `{1}`", text(last), word)).fix(both, word);
  } else if (unit && (last.type == Grammar::INTEGER || last.type == Grammar::REAL)) {
    std::string size = fmt::format("{}{}", text(last), unit->name);
    error(both, fmt::format("this size is written `{}`", size)).fix(both, size);
  } else {
    return false;
  }
  return true;
}

bool Explainer::explainKeyword() {
  if (failure.index != 1 || atEnd() || tokens[0].type != Grammar::NAME)
    return false;
  SpellingCorrector corrector(text(tokens[0]));
  for (StringRef keyword : {"model", "input", "output", "layer", "param", "buffer", "scenario",
                            "const", "dim", "import", "require", "probe", "for", "with", "step"})
    corrector.consider(keyword);
  if (corrector.best().empty() || corrector.best() == text(tokens[0]))
    return false;
  error(tokens[0].range, fmt::format("`{}` does not begin a statement", text(tokens[0])))
      .suggest(tokens[0].range, corrector.best());
  return true;
}

bool Explainer::explainBracket() {
  SmallVector<Token> open;
  for (const Token &token : tokens.take_front(failure.index)) {
    if (isOpening(token.type))
      open.push_back(token);
    else if (isClosing(token.type) && !open.empty())
      open.pop_back();
  }
  if (!atEnd() && !isClosing(tokens[failure.index].type) &&
      !(line.unclosed && !open.empty() && !endsOperand(tokens[failure.index].type)))
    return false;
  if (open.empty()) {
    if (!atEnd())
      error(place(), fmt::format("this `{}` closes nothing", text(tokens[failure.index])))
          .fix(place(), "");
    return !atEnd();
  }
  StringRef opening = text(open.back());
  std::string closing = opening == "(" ? ")" : opening == "[" ? "]" : "}";
  if (!atEnd() && text(tokens[failure.index]) == closing)
    return false;
  Diagnostic &diagnostic = error(place(), fmt::format("expected `{}`", closing));
  if (atEnd() || isClosing(tokens[failure.index].type))
    diagnostic.fix(place(), closing);
  diagnostic.note(open.back().range, fmt::format("to match this `{}`", opening));
  return true;
}

void Explainer::explainExpectation() {
  std::string found =
      atEnd() ? "the end of the line" : fmt::format("`{}`", text(tokens[failure.index]));
  auto expected = [&](StringRef what) -> Diagnostic & {
    return error(place(), fmt::format("expected {}, found {}", what, found));
  };
  int depth = 0;
  for (const Token &token : tokens.take_front(failure.index))
    depth += isOpening(token.type) - isClosing(token.type);
  bool afterOperand = failure.index > 0 && endsOperand(tokens[failure.index - 1].type) &&
                      !isSoftKeyword(tokens[failure.index - 1].type);
  if (failure.index == 0)
    expected("a statement");
  else if (!afterOperand)
    expected(expects(Grammar::INTEGER)    ? "an expression"
             : expects(Grammar::STRING)   ? "a quoted path or a name such as `zoo.resnet`"
             : expects(Grammar::LBRACKET) ? "a type such as `f32[-1, 8]`"
             : expects(Grammar::NAME)     ? "a name"
                                          : "an expression");
  else if (failure.expected.size() == 1 && !expects(EndOfInput) && depth == 0)
    expected(expects(Grammar::ASSIGN)  ? "`=`"
             : expects(Grammar::COLON) ? "`:` and a type"
             : expects(Grammar::IN)    ? "`in`"
                                       : "`else`");
  else if (depth == 0)
    expected(tokens[0].type == Grammar::FOR && expects(Grammar::IN) ? "`in`"
             : atEnd()                                              ? "more"
                                                                    : "the end of the statement");
  else if (!atEnd() && (endsOperand(tokens[failure.index].type) ||
                        tokens[failure.index].type == Grammar::KEYWORD))
    expected("`,`").fix(tokens[failure.index - 1].range.atEnd(), ",");
  else
    expected("`,` or a closing bracket");
}

} // namespace

void reportSyntaxError(const SourceFile &source, const Line &line, const ParseFailure &failure,
                       Diagnostics &diagnostics) {
  Explainer(source, line, failure, diagnostics).report();
}

} // namespace willfit::syntax
