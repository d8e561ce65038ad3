// Syntax tree to generic IR. Names are resolved here, so even a model that nothing calls has its
// spelling checked.
#pragma once

#include "Frontend/Workspace.h"

namespace willfit {

void lowerModel(Function &model, const Unit &unit, Diagnostics &diagnostics);

/// Makes `function` yield `value`. With `takesWords`, a name that nobody declared is a string;
/// otherwise only `words` are.
void lowerExpression(Function &function, const ast::Expr &value, const Unit &unit,
                     Diagnostics &diagnostics, bool takesWords = false,
                     ArrayRef<StringRef> words = {});

} // namespace willfit
