#include "Frontend/Origins.h"

#include "Frontend/Suppressions.h"

#include <llvm/Support/Path.h>

namespace willfit {

void readOrigins(Workspace &workspace, const ast::File &file) {
  SourceManager &sources = workspace.sources;
  llvm::StringMap<const SourceFile *> scripts;
  for (SourceRange comment : file.comments) {
    StringRef text = sources.text(comment).rtrim();
    auto [name, digits] = text.rsplit(':');
    unsigned line = 0;
    if (!name.consume_front("# at ") || digits.getAsInteger(10, line))
      continue;
    auto [script, isNew] = scripts.try_emplace(name);
    if (isNew) {
      llvm::SmallString<128> path;
      if (!llvm::sys::path::is_absolute(name))
        path = llvm::sys::path::parent_path(file.source->name);
      llvm::sys::path::append(path, name);
      if (auto bytes = llvm::expectedToOptional(readModelFile(workspace.files, path)))
        script->second = &sources.add(path.str().str(), *bytes);
    }
    if (!script->second || line - 1 >= script->second->lineStarts.size())
      continue;
    const SourceFile &origin = *script->second;
    StringRef code = sources.position(origin.base + origin.lineStarts[line - 1]).lineText.trim();
    size_t begin = code.data() - origin.text.data();
    sources.addOrigin(coveredBy(comment, file, sources), origin.range(begin, begin + code.size()));
  }
}

} // namespace willfit
