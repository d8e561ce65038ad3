// Each node is its fields in order, as LEB128 numbers. A list or a string follows its length.
// A range's start is counted from that of the range before it, which keeps most to one byte.
#include "Syntax/Packing.h"

#include <llvm/Support/LEB128.h>
#include <llvm/Support/raw_ostream.h>

#include <bit>

namespace willfit {
namespace {

/// In the place of a kind.
constexpr int64_t NoExpression = -1;

class Packer {
public:
  explicit Packer(const SourceFile &source) : source(source), last(source.base) {}

  std::string file(const ast::File &file) {
    list(file.comments, &Packer::range);
    list(file.statements, &Packer::declaration);
    return bytes;
  }

private:
  void number(int64_t value) {
    llvm::raw_string_ostream out(bytes);
    llvm::encodeSLEB128(value, out);
  }

  void string(StringRef text) {
    number(std::ssize(text));
    bytes += text;
  }

  void list(const auto &items, auto packItem) {
    number(std::ssize(items));
    for (const auto &item : items)
      (this->*packItem)(item);
  }

  void range(SourceRange range) {
    number(range ? int64_t{range.end} - range.begin : -1);
    if (range)
      number(int64_t{range.begin} - std::exchange(last, range.begin));
  }

  /// Most text is a slice of the source, and comes back as one.
  void text(StringRef text) {
    StringRef all = source.text;
    bool isSlice = !std::less()(text.begin(), all.begin()) && std::less()(text.begin(), all.end());
    size_t offset = isSlice ? text.begin() - all.begin() : 0;
    range(isSlice ? source.range(offset, offset + text.size()) : SourceRange());
    if (!isSlice)
      string(text);
  }

  void expression(const ast::Expr *expr) {
    number(expr ? static_cast<int64_t>(expr->kind) : NoExpression);
    if (!expr)
      return;
    number(expr->depth);
    range(expr->range);
    range(expr->focus);
    text(expr->text);
    number(expr->is(ast::ExprKind::Real) ? std::bit_cast<int64_t>(expr->real) : expr->integer);
    list(expr->operands, &Packer::expression);
  }

  void head(const ast::Stmt &stmt) {
    number(static_cast<int64_t>(stmt.kind));
    range(stmt.range);
    text(stmt.name);
    range(stmt.nameRange);
    range(stmt.closingBrace);
    number(stmt.isStep);
  }

  void contents(const ast::Stmt &stmt) {
    list(stmt.exprs, &Packer::expression);
    list(stmt.body, &Packer::statement);
    list(stmt.otherwise, &Packer::statement);
  }

  void statement(const ast::Stmt &stmt) {
    head(stmt);
    contents(stmt);
  }

  /// A model's parts are packed apart, so that a reader can pass over them.
  void declaration(const ast::Stmt &stmt) {
    head(stmt);
    if (stmt.kind != ast::StmtKind::Model)
      return contents(stmt);
    Packer hyperparameters(source);
    hyperparameters.list(stmt.exprs, &Packer::expression);
    string(hyperparameters.bytes);
    Packer body(source);
    body.list(stmt.body, &Packer::statement);
    string(body.bytes);
    number(!stmt.body.empty() && stmt.body.front().kind == ast::StmtKind::Input);
  }

  const SourceFile &source;
  std::string bytes;
  uint32_t last;
};

class Unpacker {
public:
  Unpacker(StringRef bytes, ast::File &file)
      : at(bytes.bytes_begin()), file(file), last(file.source->base) {}

  void all(std::vector<PackedModel> *models) {
    file.comments.resize(number());
    for (SourceRange &comment : file.comments)
      comment = range();
    file.statements.resize(number());
    for (ast::Stmt &stmt : file.statements)
      declaration(stmt, models);
  }

  void expressions(ast::Stmt &stmt) {
    stmt.exprs.resize(number());
    for (const ast::Expr *&expr : stmt.exprs)
      expr = expression();
  }

  void block(std::vector<ast::Stmt> &block) {
    block.resize(number());
    for (ast::Stmt &stmt : block) {
      head(stmt);
      contents(stmt);
    }
  }

private:
  int64_t number() {
    if (constexpr uint8_t LeastSignedOrLong = 0x40; *at < LeastSignedOrLong)
      return *at++;
    return llvm::decodeSLEB128AndInc(at, nullptr);
  }

  StringRef string() {
    size_t size = number();
    return {reinterpret_cast<const char *>(std::exchange(at, at + size)), size};
  }

  SourceRange range() {
    int64_t size = number();
    if (size < 0)
      return {};
    last += static_cast<uint32_t>(number());
    return {last, last + static_cast<uint32_t>(size)};
  }

  StringRef text() {
    SourceRange slice = range();
    const SourceFile &source = *file.source;
    return slice ? StringRef(source.text).slice(slice.begin - source.base, slice.end - source.base)
                 : string();
  }

  const ast::Expr *expression() {
    int64_t kind = number();
    if (kind == NoExpression)
      return nullptr;
    auto *expr = new (file.arena) ast::Expr{static_cast<ast::ExprKind>(kind)};
    expr->depth = static_cast<uint32_t>(number());
    expr->range = range();
    expr->focus = range();
    expr->text = text();
    if (expr->is(ast::ExprKind::Real))
      expr->real = std::bit_cast<double>(number());
    else
      expr->integer = number();
    size_t count = number();
    llvm::MutableArrayRef operands(file.arena.Allocate<const ast::Expr *>(count), count);
    for (const ast::Expr *&operand : operands)
      operand = expression();
    expr->operands = operands;
    return expr;
  }

  void head(ast::Stmt &stmt) {
    stmt.kind = static_cast<ast::StmtKind>(number());
    stmt.range = range();
    stmt.name = text();
    stmt.nameRange = range();
    stmt.closingBrace = range();
    stmt.isStep = number() != 0;
  }

  void contents(ast::Stmt &stmt) {
    expressions(stmt);
    block(stmt.body);
    block(stmt.otherwise);
  }

  void declaration(ast::Stmt &stmt, std::vector<PackedModel> *models) {
    head(stmt);
    if (stmt.kind != ast::StmtKind::Model)
      return contents(stmt);
    PackedModel model{string(), string(), number() != 0};
    if (models)
      return models->push_back(model);
    model.unpackHyperparameters(stmt, file);
    model.unpackBody(stmt, file);
  }

  const uint8_t *at;
  ast::File &file;
  uint32_t last;
};

} // namespace

std::string packSyntax(const ast::File &file) { return Packer(*file.source).file(file); }

void PackedModel::unpackHyperparameters(ast::Stmt &model, ast::File &file) const {
  Unpacker(hyperparameters, file).expressions(model);
}

void PackedModel::unpackBody(ast::Stmt &model, ast::File &file) const {
  Unpacker(body, file).block(model.body);
}

std::unique_ptr<ast::File> unpackSyntax(StringRef bytes, const SourceFile &source,
                                        std::vector<PackedModel> *models) {
  auto file = std::make_unique<ast::File>();
  file->source = &source;
  Unpacker(bytes, *file).all(models);
  return file;
}

} // namespace willfit
