// Compares each syntax tree that the build packed with a fresh parse, field by field.
#include "Frontend/Zoo.h"
#include "Syntax/Packing.h"
#include "Syntax/Parser.h"

#include <llvm/Support/raw_ostream.h>

using namespace willfit;

static bool sameExpression(const ast::Expr *a, const ast::Expr *b) {
  if (!a || !b)
    return a == b;
  auto fields = [](const ast::Expr *e) {
    return std::tie(e->kind, e->depth, e->range, e->focus, e->text, e->integer, e->real);
  };
  return fields(a) == fields(b) && llvm::equal(a->operands, b->operands, sameExpression);
}

static bool sameStatement(const ast::Stmt &a, const ast::Stmt &b) {
  auto fields = [](const ast::Stmt &s) {
    return std::tie(s.kind, s.range, s.name, s.nameRange, s.closingBrace, s.isStep);
  };
  return fields(a) == fields(b) && llvm::equal(a.exprs, b.exprs, sameExpression) &&
         llvm::equal(a.body, b.body, sameStatement) &&
         llvm::equal(a.otherwise, b.otherwise, sameStatement);
}

static bool sameFile(const ast::File &a, const ast::File &b) {
  return a.comments == b.comments && llvm::equal(a.statements, b.statements, sameStatement);
}

static std::unique_ptr<ast::File> unpackInParts(StringRef bytes, const SourceFile &source) {
  std::vector<PackedModel> models;
  std::unique_ptr<ast::File> file = unpackSyntax(bytes, source, &models);
  auto model = models.begin();
  for (ast::Stmt &stmt : file->statements)
    if (stmt.kind == ast::StmtKind::Model) {
      model->unpackHyperparameters(stmt, *file);
      model++->unpackBody(stmt, *file);
    }
  return file;
}

int main() {
  // One manager, so that the files lie at other offsets than when they were packed.
  SourceManager sources;
  for (const ZooFile &file : zooFiles()) {
    const SourceFile &source = sources.add(file.name.str(), file.text);
    Diagnostics diagnostics;
    std::unique_ptr<ast::File> parsed = parseFile(source, diagnostics);
    StringRef bytes = packedSyntaxOf(file);
    bool isSame = !bytes.empty() && sameFile(*parsed, *unpackSyntax(bytes, source)) &&
                  sameFile(*parsed, *unpackInParts(bytes, source));
    llvm::outs() << file.name << (isSame ? ": same\n" : ": differs\n");
  }
}
