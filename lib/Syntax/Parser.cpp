// Parses each logical line with ANTLR, and nests the lines into blocks.
#include "Syntax/Parser.h"

#include "Support/Limits.h"
#include "Syntax/AntlrLock.h"
#include "Syntax/Lines.h"
#include "Syntax/Screening.h"
#include "Syntax/SyntaxErrors.h"

#include "Syntax/TreeBuilder.h"

namespace willfit {
namespace {

using namespace syntax;
using ast::Stmt;
using ast::StmtKind;

/// Stops at the first error, and remembers what was expected there.
class StopAtError : public antlr4::DefaultErrorStrategy {
public:
  void sync(antlr4::Parser *) override {}
  void reportError(antlr4::Parser *, const antlr4::RecognitionException &) override {}
  void recover(antlr4::Parser *parser, std::exception_ptr error) override {
    try {
      std::rethrow_exception(error);
    } catch (const antlr4::RecognitionException &cause) {
      stop(parser, cause.getOffendingToken());
    }
  }
  antlr4::Token *recoverInline(antlr4::Parser *parser) override {
    stop(parser, parser->getCurrentToken());
  }

private:
  [[noreturn]] static void stop(antlr4::Parser *parser, antlr4::Token *token) {
    ParseFailure failure{token->getTokenIndex(), {}};
    for (ssize_t type : parser->getExpectedTokens().toList())
      failure.expected.push_back(type);
    throw failure;
  }
};

class LineParser {
public:
  LineParser(const SourceFile &source, ast::File &owner, Diagnostics &diagnostics)
      : source(source), diagnostics(diagnostics), builder(source, owner, diagnostics) {
    parser.removeErrorListeners();
    parser.setErrorHandler(std::make_shared<StopAtError>());
    parser.getInterpreter<antlr4::atn::ParserATNSimulator>()->setPredictionMode(
        antlr4::atn::PredictionMode::SLL);
  }

  /// Runs `parse` over the line's tokens, and reports what goes wrong.
  bool run(const Line &line, function_ref<void(Grammar &, TreeBuilder &)> parse) {
    auto lock = lockAntlr();
    try {
      checkLimits(line);
      antlr4::ListTokenSource tokens(antlrTokens(line));
      antlr4::CommonTokenStream stream(&tokens);
      parser.setTokenStream(nullptr);
      parser.setTokenStream(&stream);
      parse(parser, builder);
      return true;
    } catch (const ParseFailure &failure) {
      reportSyntaxError(source, line, failure, diagnostics);
    } catch (const Failure &failure) {
      diagnostics.report(failure.id, line.tokens.front().range, failure.message);
    }
    return false;
  }

  const ast::Expr *name(const Token &token) { return builder.name(token.range); }

private:
  void checkLimits(const Line &line) const {
    if (line.tokens.size() > limits::StatementTokens)
      fail(Diag::LimitExceeded, "this statement has more than {} tokens", limits::StatementTokens);
    // `**` and `else` nest to the right without any bracket, until a comma ends the operand.
    size_t nestedRight = 0;
    size_t deepest = 0;
    SmallVector<size_t> outer{0};
    for (const Token &token : line.tokens) {
      if (isOpening(token.type))
        outer.push_back(nestedRight);
      else if (isClosing(token.type) && outer.size() > 1)
        nestedRight = outer.pop_back_val();
      else if (token.type == Grammar::COMMA)
        nestedRight = outer.back();
      nestedRight += token.type == Grammar::ELSE || token.type == Grammar::POWER;
      deepest = std::max(deepest, outer.size() - 1 + (nestedRight / 10));
    }
    if (deepest > limits::Nesting)
      fail(Diag::LimitExceeded, "this statement nests more than {} deep", limits::Nesting);
  }

  /// A token's start and stop indices carry its source range.
  static std::vector<std::unique_ptr<antlr4::Token>> antlrTokens(const Line &line) {
    std::vector<std::unique_ptr<antlr4::Token>> tokens;
    auto add = [&](size_t type, SourceRange range) {
      auto token = std::make_unique<antlr4::CommonToken>(type);
      token->setStartIndex(range.begin);
      token->setStopIndex(range.end);
      tokens.push_back(std::move(token));
    };
    for (const Token &token : line.tokens)
      add(token.type, token.range);
    add(EndOfInput, line.tokens.back().range.atEnd());
    return tokens;
  }

  const SourceFile &source;
  Diagnostics &diagnostics;
  TreeBuilder builder;
  Grammar parser{nullptr};
};

class BlockParser {
public:
  BlockParser(ast::File &file, Diagnostics &diagnostics)
      : source(*file.source), diagnostics(diagnostics), lines(tokenize(source, file.comments)),
        lineParser(source, file, diagnostics) {}

  /// Reads statements up to the `}` that matches `opening`, and returns that brace.
  SourceRange parseBlock(std::vector<Stmt> &block, SourceRange opening, size_t depth);

private:
  Stmt parseLine(const Line &line);
  Stmt errorNode(const Line &line);
  void attachElse(std::vector<Stmt> &block, Stmt branch, size_t depth);
  void stop(SourceRange at);
  bool beginsDeclaration(const Line &line) const;

  const SourceFile &source;
  Diagnostics &diagnostics;
  LineReader lines;
  LineParser lineParser;
  /// A declaration that was met inside a block, and that ends every open one.
  std::optional<Line> pending;
  SourceRange lastToken;
  /// After a line that may have lost or gained a brace, unmatched ones are not news.
  bool bracesInDoubt = false;
  bool stopped = false;
};

bool takesBlock(StmtKind kind) {
  return llvm::is_contained(
      {StmtKind::Model, StmtKind::Scenario, StmtKind::For, StmtKind::If, StmtKind::With}, kind);
}

int depthOfBraces(const Line &line) {
  int depth = 0;
  for (const Token &token : line.tokens)
    depth += (token.type == Grammar::LBRACE) - (token.type == Grammar::RBRACE);
  return depth;
}

Stmt BlockParser::errorNode(const Line &line) {
  Stmt stmt;
  stmt.range = line.tokens.front().range.through(line.tokens.back().range);
  // The names that it may have bound: all of a block's head, else those before `=` or `:`.
  for (const Token &token : line.tokens) {
    if (!line.openingBrace &&
        llvm::is_contained<size_t>({Grammar::ASSIGN, Grammar::COLON, Grammar::UPDATE}, token.type))
      break;
    if (isWord(token.type) || token.type == Grammar::KEYWORD)
      stmt.exprs.push_back(lineParser.name(token));
    if (!line.openingBrace && stmt.exprs.size() == 2 && line.tokens[1].type == Grammar::NAME)
      break;
  }
  return stmt;
}

Stmt BlockParser::parseLine(const Line &line) {
  Stmt stmt;
  if (line.tokens.empty()) {
    stmt.range = line.openingBrace;
    diagnostics.report(Diag::Syntax, stmt.range, "expected a statement, found `{`");
    return stmt;
  }
  bool parsed = lineParser.run(line, [&](Grammar &grammar, TreeBuilder &builder) {
    stmt = builder.statement(*grammar.line());
  });
  if (parsed && takesBlock(stmt.kind) == static_cast<bool>(line.openingBrace))
    return stmt;
  if (parsed && line.openingBrace)
    diagnostics.report(Diag::Syntax, line.openingBrace, "this statement does not take a block");
  else if (parsed)
    diagnostics.report(Diag::Syntax, stmt.range.atEnd(), "expected `{`")
        .fix(stmt.range.atEnd(), " {");
  bracesInDoubt |= parsed || line.openingBrace || line.tokens.back().type == Grammar::COLON ||
                   depthOfBraces(line) != 0;
  return errorNode(line);
}

bool BlockParser::beginsDeclaration(const Line &line) const {
  if (line.tokens.empty() || !line.openingBrace)
    return false;
  const Token &first = line.tokens.front();
  return llvm::is_contained<size_t>({Grammar::MODEL, Grammar::STEP, Grammar::SCENARIO},
                                    first.type) &&
         llvm::binary_search(source.lineStarts, first.range.begin - source.base);
}

void BlockParser::stop(SourceRange at) {
  diagnostics.report(Diag::LimitExceeded, at,
                     fmt::format("blocks nest more than {} deep", limits::Nesting));
  stopped = true;
}

void BlockParser::attachElse(std::vector<Stmt> &block, Stmt branch, size_t depth) {
  Stmt *last = block.empty() ? nullptr : &block.back();
  // The `if` of an `else if` lies after its own `else`, and so does not begin a line.
  auto continuesChain = [&](const Stmt &stmt) {
    return stmt.otherwise.size() == 1 && stmt.otherwise[0].kind == StmtKind::If &&
           source.text[stmt.otherwise[0].range.begin - source.base] == 'e';
  };
  for (; last && last->kind == StmtKind::If && continuesChain(*last); ++depth)
    last = last->otherwise.data();
  if (depth > limits::Nesting)
    return stop(branch.range);
  if (last && last->kind == StmtKind::If && last->otherwise.empty()) {
    if (branch.exprs.empty())
      last->otherwise = std::move(branch.body);
    else
      last->otherwise.push_back(std::move(branch));
    return;
  }
  if (!last || last->kind != StmtKind::Error)
    diagnostics.report(Diag::Syntax, branch.range, "this `else` follows no `if`");
  branch.kind = StmtKind::Error;
  branch.exprs.clear();
  block.push_back(std::move(branch));
}

SourceRange BlockParser::parseBlock(std::vector<Stmt> &block, SourceRange opening, size_t depth) {
  if (depth > limits::Nesting)
    stop(opening);
  while (!stopped && !diagnostics.isFull()) {
    std::optional<Line> line = pending ? std::exchange(pending, {}) : lines.next();
    if (opening && line && beginsDeclaration(*line))
      pending = std::exchange(line, {});
    if (!line) {
      if (opening && !std::exchange(bracesInDoubt, true)) {
        diagnostics.report(Diag::Syntax, lastToken.atEnd(), "expected `}`")
            .note(opening, "to match this `{`");
      }
      break;
    }
    lastToken = line->closingBrace   ? line->closingBrace
                : line->openingBrace ? line->openingBrace
                                     : line->tokens.back().range;
    if (line->closingBrace) {
      if (opening)
        return line->closingBrace;
      if (!bracesInDoubt)
        diagnostics.report(Diag::Syntax, line->closingBrace, "this `}` closes nothing");
      continue;
    }
    bracesInDoubt &= !beginsDeclaration(*line);
    Stmt stmt = parseLine(*line);
    if (line->openingBrace)
      stmt.closingBrace = parseBlock(stmt.body, line->openingBrace, depth + 1);
    if (stmt.kind == StmtKind::If && line->tokens.front().type != Grammar::IF)
      attachElse(block, std::move(stmt), depth);
    else
      block.push_back(std::move(stmt));
  }
  return {};
}

} // namespace

std::unique_ptr<ast::File> parseFile(const SourceFile &source, Diagnostics &diagnostics) {
  auto file = std::make_unique<ast::File>();
  file->source = &source;
  if (screen(source, diagnostics))
    BlockParser(*file, diagnostics).parseBlock(file->statements, {}, 0);
  return file;
}

const ast::Expr *parseExpression(const SourceFile &source, ast::File &owner,
                                 Diagnostics &diagnostics) {
  std::vector<SourceRange> comments;
  LineReader lines(tokenize(source, comments));
  std::optional<Line> line = lines.next();
  if (!line || line->tokens.empty() || line->openingBrace || lines.next()) {
    diagnostics.report(Diag::Syntax, source.range(0, source.text.size()), "expected one value");
    return nullptr;
  }
  if (isSoftKeyword(line->tokens[0].type))
    line->tokens[0].type = Grammar::NAME;
  const ast::Expr *value = nullptr;
  LineParser(source, owner, diagnostics).run(*line, [&](Grammar &grammar, TreeBuilder &builder) {
    value = builder.expression(grammar.flagValue()->expression());
  });
  return value;
}

} // namespace willfit
