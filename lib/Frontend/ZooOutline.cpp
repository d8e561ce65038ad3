// Parsing is most of a short run's time, and a run uses few of the models that it imports from the
// zoo. So each is declared by its name, and parsed when something names it.
#include "Frontend/Lower.h"
#include "Frontend/Workspace.h"
#include "Syntax/Parser.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

static SourceRange rangeOfPart(const SourceFile &source, StringRef part) {
  size_t offset = part.data() - source.text.data();
  return source.range(offset, offset + part.size());
}

/// The ranges in the result are those of the whole file.
ast::File &Workspace::parsePart(const SourceFile &source, StringRef part, StringRef ending) {
  SourceFile &copy =
      partSources.emplace_back(SourceManager().add(source.name, (part + ending).str()));
  copy.base = rangeOfPart(source, part).begin;
  return *parts.emplace_back(parseFile(copy, diagnostics));
}

std::unique_ptr<ast::File> Workspace::outline(const SourceFile &source, ArrayRef<ZooModel> models) {
  auto file = std::make_unique<ast::File>();
  file->source = &source;
  auto matters = [](StringRef line) {
    return line.starts_with("#") ? line.contains("willfit:") : !line.empty();
  };
  const char *next = source.text.data();
  auto parseUpTo = [&](const char *end) {
    StringRef between(next, end - next);
    if (llvm::none_of(llvm::split(between, '\n'), matters))
      return;
    const ast::File &part = parsePart(source, between);
    llvm::append_range(file->statements, part.statements);
    llvm::append_range(file->comments, part.comments);
  };
  for (const ZooModel &model : models) {
    parseUpTo(model.text.begin());
    SourceRange name = rangeOfPart(source, model.name);
    file->statements.push_back({ast::StmtKind::Model, name, model.name, name});
    next = model.text.end();
  }
  parseUpTo(StringRef(source.text).end());
  return file;
}

void Workspace::readModelsUsedBy(const Function &user) {
  for (const Function *used : user.uses) {
    auto found = unread.find(used);
    if (found == unread.end())
      continue;
    auto [model, unit, source] = found->second;
    unread.erase(found);
    if (!source.text.empty()) {
      bool skipsBody =
          zooReading == ZooReading::UsedSignatures && source.body.starts_with("  input ");
      StringRef header = source.text.take_front(source.body.data() - source.text.data());
      const ast::File &part =
          skipsBody ? parsePart(*model->file, header, "}") : parsePart(*model->file, source.text);
      model->syntax = &part.statements.front();
      lowerModel(*model, *unit, diagnostics);
    }
    readModelsUsedBy(*model);
  }
}

} // namespace willfit
