// Each operation as Inductor's decompositions leave it: _decomp/decompositions.py, _refs and
// _inductor/decomposition.py. A constant matters only in that equal nodes are later merged.
#pragma once

#include "Runtime/Compile/Aot/Joint.h"

#include <llvm/ADT/StringMap.h>

#include <functional>

namespace willfit::aot {

/// From the gradient of the first result, that of each operand. Those that are not needed are
/// dropped, and the rest summed and cast to fit.
using GradientRule = std::function<Terms(Term)>;

/// One operation, in its functional form.
struct Site {
  Joint &joint;
  const Operation &operation;
  ArrayRef<Term> operands;
  ArrayRef<const TensorType *> types;
  /// Stands for the Python numbers that the operation does not record.
  uint64_t constants;

  /// Those that no one reads may be left out.
  Terms results = {};
  /// Without one, the operator's own derivative is traced.
  GradientRule gradient = {};

  /// For a backward kernel, the operation that it is the gradient of. Otherwise its own.
  const Operation &described() const {
    return joint.differentiated && operation.info.has(trait::IsBackwardKernel)
               ? *joint.differentiated
               : operation;
  }
  StringRef name() const { return operation.info.name; }
  Term operator[](size_t index) const { return index < operands.size() ? operands[index] : Term(); }
  const TensorType &type() const { return *types.front(); }
  int attribute(size_t index) const {
    return static_cast<int>(operation.attributes[index].value());
  }
  /// Sets the first result, with the operation's dtype and strides.
  Term give(Term result);
  /// Sets it to one node.
  Term give(Kind kind, StringRef name, ArrayRef<Term> from, ArrayRef<Size> attributes = {});
};

using Decompositions = llvm::StringMap<void (*)(Site &)>;

void addActivations(Decompositions &table);
void addNormalizations(Decompositions &table);
void addLosses(Decompositions &table);
void addIndexing(Decompositions &table);
void addWindows(Decompositions &table);

/// By its name, or else by its class. What is neither is an extern.
void decompose(Site &site);
/// The kind of node that stands for a result of this view.
Kind kindOfView(const Operation &view, const TensorType &source, const TensorType &result);
void dropOut(Site &site);

} // namespace willfit::aot
