// Where a logical line ends, and which words on it are keywords.
//
// A newline ends a line unless it is inside brackets or next to `|>`. Brackets are matched first,
// so one that is never closed does not swallow the rest of the file: its line ends at the first
// newline that follows a complete operand. A `{` after a complete operand, outside brackets, opens
// a block; any other opens a dict.
#include "Syntax/Lines.h"

#include "Syntax/Antlr.h"

namespace willfit::syntax {

LineReader::LineReader(std::vector<Token> tokens) : tokens(std::move(tokens)) { matchBrackets(); }

/// Whether this token ends an operand, and the next line starts with another, indented no further
/// than `indent`. That cannot continue an expression, so a bracket that is still open is unclosed.
bool LineReader::beginsNewStatement(size_t index, uint32_t indent) const {
  if (typeAt(index) != Grammar::NEWLINE || index == 0 || !endsOperand(typeAt(index - 1)))
    return false;
  size_t next = skipNewlines(index);
  return isWord(typeAt(next)) && tokens[next].range.begin - tokens[next - 1].range.end <= indent;
}

void LineReader::matchBrackets() {
  isClosed.assign(tokens.size(), false);
  std::vector<size_t> open;
  std::vector<uint32_t> indents(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    size_t type = tokens[i].type;
    indents[i] = i == 0 ? 0
                 : typeAt(i - 1) == Grammar::NEWLINE
                     ? tokens[i].range.begin - tokens[i - 1].range.end
                     : indents[i - 1];
    if (isOpening(type))
      open.push_back(i);
    if (type == Grammar::RBRACE || (!open.empty() && beginsNewStatement(i, indents[open.back()])))
      while (!open.empty() && typeAt(open.back()) != Grammar::LBRACE)
        open.pop_back();
    if (!isClosing(type) || open.empty())
      continue;
    // A `)` for a `[` still closes it, and the parser complains; only `}` ends a block.
    if (type == Grammar::RBRACE || typeAt(open.back()) != Grammar::LBRACE) {
      isClosed[open.back()] = true;
      open.pop_back();
    }
  }
}

size_t LineReader::typeAt(size_t index) const {
  return index < tokens.size() ? tokens[index].type : EndOfInput;
}

size_t LineReader::skipNewlines(size_t index) const {
  while (typeAt(index) == Grammar::NEWLINE)
    ++index;
  return index;
}

static bool beginsBlockHead(const Line &line) {
  size_t first = line.tokens.front().type;
  if (first == Grammar::MODEL || first == Grammar::STEP || first == Grammar::SCENARIO)
    return line.tokens.size() > 1 && isWord(line.tokens[1].type);
  return llvm::is_contained<size_t>(
      {Grammar::FOR, Grammar::IF, Grammar::ELIF, Grammar::ELSE, Grammar::WITH}, first);
}

bool LineReader::isBlockBrace(const Line &line) const {
  if (line.tokens.size() <= 1)
    return line.tokens.empty() || (line.tokens.front().type != Grammar::OUTPUT &&
                                   line.tokens.front().type != Grammar::REQUIRE);
  return endsOperand(line.tokens.back().type) ||
         (typeAt(at + 1) == Grammar::NEWLINE && beginsBlockHead(line) &&
          line.tokens.back().type != Grammar::IN);
}

bool LineReader::newlineEndsLine(const Line &line, ArrayRef<size_t> open) const {
  size_t previous = line.tokens.back().type;
  size_t following = typeAt(skipNewlines(at));
  if (following == Grammar::PIPE)
    return false;
  if (previous == Grammar::PIPE)
    return following == Grammar::OUTPUT && isWord(typeAt(skipNewlines(at) + 1));
  if (open.empty())
    return following != Grammar::LBRACE || !beginsBlockHead(line);
  return !isClosed[open.back()] && endsOperand(previous);
}

/// `print(model)` shows a Sequential's items as `(0): Linear(...)`, a line each, with no commas.
void LineReader::skipPrintedLabel(Line &line) {
  if (typeAt(at) != Grammar::LPAREN || typeAt(at + 2) != Grammar::RPAREN ||
      typeAt(at + 3) != Grammar::COLON || !isWord(typeAt(at + 4)) ||
      !(isWord(typeAt(at + 1)) || typeAt(at + 1) == Grammar::INTEGER))
    return;
  if (endsOperand(line.tokens.back().type))
    line.tokens.push_back({Grammar::COMMA, tokens[at].range});
  at += 4;
}

void LineReader::append(Line &line, bool inBrackets) {
  Token token = tokens[at++];
  if (inBrackets && isWord(token.type) && typeAt(skipNewlines(at)) == Grammar::ASSIGN)
    token.type = Grammar::KEYWORD;
  else if (!line.tokens.empty() && isSoftKeyword(token.type))
    token.type = Grammar::NAME;
  else if (token.type == Grammar::IS && typeAt(at) == Grammar::NOT)
    token = {Grammar::IS_NOT, token.range.through(tokens[at++].range)};
  line.tokens.push_back(token);
}

/// Whether the soft keyword that begins the line is used as one.
static bool beginsStatement(ArrayRef<Token> tokens) {
  size_t first = tokens.front().type;
  if (tokens.size() == 1)
    return first != Grammar::STEP;
  if (tokens[1].type == Grammar::NAME)
    return true;
  if (first != Grammar::OUTPUT && first != Grammar::REQUIRE && first != Grammar::PROBE)
    return false;
  if (tokens[1].type == Grammar::DOT || tokens[1].type == Grammar::PIPE)
    return false;
  int depth = 0;
  return llvm::none_of(tokens, [&](const Token &token) {
    depth += isOpening(token.type) - isClosing(token.type);
    return depth == 0 && (token.type == Grammar::ASSIGN || token.type == Grammar::UPDATE);
  });
}

std::optional<Line> LineReader::next() {
  while (typeAt(at) == Grammar::NEWLINE || typeAt(at) == Grammar::SEMICOLON)
    ++at;
  if (at == tokens.size())
    return std::nullopt;
  Line line;
  if (typeAt(at) == Grammar::RBRACE) {
    line.closingBrace = tokens[at++].range;
    return line;
  }
  SmallVector<size_t> open;
  while (at < tokens.size()) {
    size_t type = typeAt(at);
    bool inClosedBrackets = !open.empty() && isClosed[open.back()];
    if (type == Grammar::NEWLINE) {
      if (newlineEndsLine(line, open))
        break;
      at = skipNewlines(at);
      if (inClosedBrackets && typeAt(open.back()) == Grammar::LPAREN)
        skipPrintedLabel(line);
      continue;
    }
    if (type == Grammar::SEMICOLON && !inClosedBrackets)
      break;
    if (type == Grammar::RBRACE && (open.empty() || typeAt(open.back()) != Grammar::LBRACE))
      break;
    if (type == Grammar::LBRACE && !inClosedBrackets && isBlockBrace(line)) {
      line.openingBrace = tokens[at++].range;
      break;
    }
    if (isOpening(type))
      open.push_back(at);
    else if (isClosing(type) && !open.empty())
      open.pop_back();
    append(line, !open.empty());
  }
  if (!open.empty())
    line.unclosed = tokens[open.back()];
  if (!line.tokens.empty() && isSoftKeyword(line.tokens[0].type) && !beginsStatement(line.tokens))
    line.tokens[0].type = Grammar::NAME;
  return line;
}

} // namespace willfit::syntax
