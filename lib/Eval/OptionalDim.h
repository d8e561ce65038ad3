// A dim whose default is `None` is 0 until it is given, as a number of images is.
#pragma once

#include "IR/Program.h"
#include "Syntax/Ast.h"

namespace willfit {

inline bool isOptionalDim(const Function &dim) {
  return dim.syntax->exprs[0]->is(ast::ExprKind::None);
}

} // namespace willfit
