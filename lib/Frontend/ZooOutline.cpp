// The build has parsed the zoo. A run uses few of the models that it imports from there, so each is
// declared by its name, and unpacked and lowered when something names it.
#include "Frontend/Lower.h"
#include "Frontend/Workspace.h"

namespace willfit {

void Workspace::readModelsUsedBy(const Function &user) {
  for (const Function *used : user.uses) {
    auto found = unread.find(used);
    if (found == unread.end())
      continue;
    auto [model, unit, packed] = found->second;
    unread.erase(found);
    if (packed) {
      ast::File &file = *unit->syntax;
      ast::Stmt &stmt = file.statements[model->syntax - file.statements.data()];
      packed->unpackHyperparameters(stmt, file);
      if (zooReading != ZooReading::UsedSignatures || !packed->beginsWithInput)
        packed->unpackBody(stmt, file);
      lowerModel(*model, *unit, diagnostics);
    }
    readModelsUsedBy(*model);
  }
}

} // namespace willfit
