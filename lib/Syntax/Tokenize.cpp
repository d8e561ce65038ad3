// Runs ANTLR's lexer over an ASCII image of the text, so that its indices are byte offsets.
#include "Syntax/Antlr.h"
#include "Syntax/AntlrLock.h"
#include "Syntax/Lines.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>
#include <llvm/Support/ConvertUTF.h>

namespace willfit::syntax {

/// The ASCII character that plays the part of a non-ASCII one.
static char standIn(llvm::UTF32 c) {
  auto within = [c](llvm::UTF32 first, llvm::UTF32 last) { return first <= c && c <= last; };
  if (c == 0xA0 || within(0x2000, 0x200B) || c == 0x202F || c == 0x205F || c == 0x3000 ||
      c == 0xFEFF)
    return ' ';
  bool isSymbol = (c < 0xC0 && c != 0xB5) || c == 0xD7 || c == 0xF7 || within(0x2000, 0x2BFF) ||
                  within(0x3000, 0x303F) || within(0xE000, 0xF8FF) || within(0xFE00, 0xFF20) ||
                  within(0xFFF0, 0xFFFF) || within(0x1F000, 0x1FFFF);
  return isSymbol ? '\1' : 'x';
}

/// The lexer learns each character apart, at a cost, so those that it treats alike are made one.
static char representative(char c) {
  if (llvm::isDigit(c))
    return '0';
  return llvm::isAlpha(c) && !StringRef("eEKMGTikB").contains(c) ? 'x' : c;
}

static std::string asciiImage(StringRef text) {
  std::string image = text.str();
  for (const llvm::UTF8 *at = text.bytes_begin(); at != text.bytes_end();) {
    const llvm::UTF8 *start = at;
    if (*at < 0x80) {
      image[start - text.bytes_begin()] = representative(static_cast<char>(*at++));
      // A lone CR ends a line everywhere that LF does.
      if (*start == '\r' && (at == text.bytes_end() || *at != '\n'))
        image[start - text.bytes_begin()] = '\n';
      continue;
    }
    llvm::UTF32 character = 0;
    llvm::convertUTF8Sequence(&at, text.bytes_end(), &character, llvm::lenientConversion);
    std::fill_n(image.begin() + (start - text.bytes_begin()), at - start, standIn(character));
  }
  return image;
}

static size_t typeOfWord(StringRef word) {
  return llvm::StringSwitch<size_t>(word)
      .Case("buffer", Grammar::BUFFER)
      .Case("cache", Grammar::CACHE)
      .Case("const", Grammar::CONST)
      .Case("dim", Grammar::DIM)
      .Case("input", Grammar::INPUT)
      .Case("layer", Grammar::LAYER)
      .Case("model", Grammar::MODEL)
      .Case("output", Grammar::OUTPUT)
      .Case("param", Grammar::PARAM)
      .Case("probe", Grammar::PROBE)
      .Case("require", Grammar::REQUIRE)
      .Case("scenario", Grammar::SCENARIO)
      .Case("step", Grammar::STEP)
      .Case("and", Grammar::AND)
      .Case("break", Grammar::BREAK)
      .Case("continue", Grammar::CONTINUE)
      .Case("del", Grammar::DEL)
      .Case("elif", Grammar::ELIF)
      .Case("else", Grammar::ELSE)
      .Case("False", Grammar::FALSE)
      .Case("false", Grammar::FALSE)
      .Case("for", Grammar::FOR)
      .Case("if", Grammar::IF)
      .Case("import", Grammar::IMPORT)
      .Case("in", Grammar::IN)
      .Case("is", Grammar::IS)
      .Case("None", Grammar::NONE)
      .Case("not", Grammar::NOT)
      .Case("or", Grammar::OR)
      .Case("pass", Grammar::PASS)
      .Case("True", Grammar::TRUE)
      .Case("true", Grammar::TRUE)
      .Case("with", Grammar::WITH)
      .Default(Grammar::NAME);
}

std::vector<Token> tokenize(const SourceFile &source, std::vector<SourceRange> &comments) {
  auto lock = lockAntlr();
  antlr4::ANTLRInputStream input(asciiImage(source.text));
  WillfitLexer lexer(&input);
  lexer.removeErrorListeners();
  std::vector<Token> tokens;
  for (auto token = lexer.nextToken(); token->getType() != EndOfInput; token = lexer.nextToken()) {
    SourceRange range = source.range(token->getStartIndex(), token->getStopIndex() + 1);
    bool continuesCharacter = (source.text[token->getStartIndex()] & 0xC0) == 0x80;
    size_t type = token->getType();
    if (type == Grammar::NAME)
      type = typeOfWord(
          StringRef(source.text).slice(token->getStartIndex(), token->getStopIndex() + 1));
    if (type == Grammar::COMMENT)
      comments.push_back(range);
    else if (continuesCharacter)
      tokens.back().range.end = range.end;
    else
      tokens.push_back({static_cast<uint16_t>(type), range});
  }
  return tokens;
}

} // namespace willfit::syntax
