// The generated lexer and parser. ANTLR undefines `EOF`, so the headers that need it come first.
#pragma once

#include "Support/LLVM.h"

#include <WillfitLexer.h>
#include <WillfitParser.h>

namespace willfit::syntax {

using Grammar = WillfitParser;
constexpr size_t EndOfInput = antlr4::Token::EOF;

inline bool isSoftKeyword(size_t type) { return Grammar::BUFFER <= type && type <= Grammar::STEP; }

inline bool isWord(size_t type) { return type == Grammar::NAME || isSoftKeyword(type); }

inline bool isOpening(size_t type) {
  return type == Grammar::LPAREN || type == Grammar::LBRACKET || type == Grammar::LBRACE;
}

inline bool isClosing(size_t type) {
  return type == Grammar::RPAREN || type == Grammar::RBRACKET || type == Grammar::RBRACE;
}

inline bool endsOperand(size_t type) {
  return isWord(type) || isClosing(type) ||
         llvm::is_contained<size_t>({Grammar::INTEGER, Grammar::REAL, Grammar::BYTES,
                                     Grammar::STRING, Grammar::TRUE, Grammar::FALSE, Grammar::NONE,
                                     Grammar::ELLIPSIS},
                                    type);
}

} // namespace willfit::syntax
