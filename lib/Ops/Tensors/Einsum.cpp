// `einsum`, contracted as PyTorch does it: every operand is given one axis for each label, and
// pairs are multiplied from left to right with `bmm`. Getting an operand into `bmm`'s three axes
// copies it unless its strides happen to allow a view, and those copies are most of the cost.
#include "Ops/Operators.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>

namespace willfit {

using namespace ops;

namespace {

/// A letter, or for an axis under `...` its negative position from the ellipsis's end.
using Labels = SmallVector<int, 8>;

Labels parseLabels(StringRef text, int ellipsisAxes) {
  Labels labels;
  bool sawEllipsis = false;
  while (!(text = text.ltrim()).empty()) {
    if (!sawEllipsis && text.consume_front("...")) {
      sawEllipsis = true;
      for (int axis = -ellipsisAxes; axis < 0; ++axis)
        labels.push_back(axis);
    } else if (llvm::isAlpha(text.front())) {
      labels.push_back(static_cast<unsigned char>(text.front()));
      text = text.drop_front();
    } else {
      throw Failure{Diag::InvalidArgument,
                    "an equation has only letters, commas, one `...` to a term and `->`",
                    "equation"};
    }
  }
  return labels;
}

struct Equation {
  SmallVector<Labels> operands;
  /// The output's labels, then those summed over.
  Labels order;
  size_t outputRank = 0;
};

Equation parseEquation(StringRef text, ArrayRef<Tensor> operands) {
  auto [left, right] = text.split("->");
  SmallVector<StringRef> terms;
  left.split(terms, ',');
  if (terms.size() != operands.size())
    throw Failure{Diag::InvalidArgument,
                  fmt::format("the equation has {} operands, but {} are given", terms.size(),
                              operands.size()),
                  "equation"};
  Equation equation;
  std::map<int, int> uses;
  for (auto [term, operand] : llvm::zip(terms, operands)) {
    int letters = static_cast<int>(llvm::count_if(term, llvm::isAlpha));
    const Labels &labels =
        equation.operands.emplace_back(parseLabels(term, operand.rank() - letters));
    if (labels.size() != operand.shape().size())
      fail(Diag::RankMismatch, "the term `{}` names {} axes, but {} has {}", term.trim(), letters,
           operand.str(), operand.rank());
    for (int label : labels)
      ++uses[label];
  }
  if (text.contains("->"))
    equation.order = parseLabels(right, uses.empty() ? 0 : -std::min(uses.begin()->first, 0));
  else
    for (auto [label, count] : uses)
      if (label < 0 || count == 1)
        equation.order.push_back(label);
  for (int label : equation.order)
    if (uses.erase(label) == 0)
      throw Failure{Diag::InvalidArgument,
                    fmt::format("the output's `{:c}` is repeated or is in no operand",
                                static_cast<char>(label)),
                    "equation"};
  equation.outputRank = equation.order.size();
  llvm::append_range(equation.order, llvm::make_first_range(uses));
  return equation;
}

/// A view with one axis for each label of `order`; those that the operand lacks have size 1.
Tensor align(Tensor operand, Labels labels, ArrayRef<int> order) {
  for (int axis = 0; axis < operand.rank();) {
    int first = static_cast<int>(llvm::find(labels, labels[axis]) - labels.begin());
    if (first == axis) {
      ++axis;
      continue;
    }
    requireSameSize(operand, first, operand, axis, "einsum");
    operand = moveAxis(diagonal(operand, 0, first, axis), -1, first);
    labels.erase(labels.begin() + axis);
  }
  SmallVector<int> permutation;
  for (int label : order) {
    if (!llvm::is_contained(labels, label)) {
      operand = unsqueeze(operand, -1);
      labels.push_back(label);
    }
    permutation.push_back(static_cast<int>(llvm::find(labels, label) - labels.begin()));
  }
  return permute(operand, permutation);
}

/// `(left * right).sum(summed, keepdim=True)`, by one `bmm`.
Tensor contract(Tensor left, Tensor right, ArrayRef<int> summed) {
  if (summed.empty())
    return left * right;
  Shape shape = broadcastShapes(left.builder(), left.shape(), right.shape());
  SmallVector<int> shared;
  SmallVector<int> rows;
  SmallVector<int> columns;
  for (int axis = 0; axis < left.rank(); ++axis)
    if (!llvm::is_contained(summed, axis))
      (left.size(axis) == 1 ? columns : right.size(axis) == 1 ? rows : shared).push_back(axis);
  // With the operands swapped, `bmm` gives the result in the output's own order.
  if (!rows.empty() && !columns.empty() && columns.back() < rows.front()) {
    std::swap(left, right);
    std::swap(rows, columns);
  }
  // An axis that only happens to be 1 may stand anywhere, so it joins the group that it has at
  // other sizes.
  for (int axis : llvm::to_vector(llvm::concat<int>(rows, columns))) {
    Size own = left.size(axis);
    Size other = right.size(axis);
    if (own.isConstant() && other.isConstant())
      continue;
    if (SmallVector<int> *group = own.identical(other) ? &shared
                                  : other.identical(1) ? &rows
                                  : own.identical(1)   ? &columns
                                                       : nullptr;
        group && !llvm::is_contained(*group, axis)) {
      llvm::erase(rows, axis);
      llvm::erase(columns, axis);
      group->push_back(axis);
    }
  }
  using Groups = std::initializer_list<ArrayRef<int>>;
  auto joined = [](Groups groups) {
    SmallVector<int> axes;
    for (ArrayRef<int> group : groups)
      llvm::append_range(axes, group);
    return axes;
  };
  auto asMatrices = [&](const Tensor &side, ArrayRef<int> first, ArrayRef<int> second,
                        ArrayRef<int> absent) {
    Shape grouped;
    for (ArrayRef<int> group : Groups{shared, first, second}) {
      grouped.emplace_back(1);
      for (int axis : group)
        grouped.back() *= side.size(axis);
    }
    return reshape(permute(side, joined({shared, first, second, absent})), grouped);
  };
  left = asMatrices(left, rows, summed, columns);
  right = asMatrices(right, summed, columns, rows);
  SmallVector<int> produced = joined({shared, rows, summed, columns});
  Shape producedShape;
  SmallVector<int> back(produced.size());
  for (auto [position, axis] : llvm::enumerate(produced)) {
    producedShape.push_back(llvm::is_contained(summed, axis) ? 1 : shape[axis]);
    back[axis] = static_cast<int>(position);
  }
  return permute(view(bmm(left, right), producedShape), back);
}

Object einsum(Arguments &a) {
  SmallVector<Tensor> operands = a.tensors("operands");
  Equation equation = parseEquation(a.string("equation"), operands);
  std::map<int, std::pair<const Tensor *, int>> firstUse;
  for (auto [operand, labels] : llvm::zip(operands, equation.operands))
    for (int axis = 0; axis < operand.rank(); ++axis)
      if (!operand.size(axis).identical(1)) {
        auto [other, otherAxis] = firstUse.try_emplace(labels[axis], &operand, axis).first->second;
        if (operand.size(axis) != 1 && other->size(otherAxis) != 1)
          requireSameSize(*other, otherAxis, operand, axis, "einsum");
      }
  for (auto [operand, labels] : llvm::zip(operands, equation.operands))
    operand = align(operand, labels, equation.order);

  int rank = static_cast<int>(equation.order.size());
  int outputRank = static_cast<int>(equation.outputRank);
  Tensor result = std::move(operands[0]);
  for (size_t next = 1; next < operands.size(); ++next) {
    Tensor right = std::move(operands[next]);
    std::array<SmallVector<int>, 3> summed; // in the left alone, the right alone, and both
    for (int axis = outputRank; axis < rank; ++axis) {
      int presence = (result.size(axis) != 1) + (2 * (right.size(axis) != 1));
      auto isWide = [&](const Tensor &later) { return later.size(axis) != 1; };
      if (presence != 0 && llvm::none_of(llvm::drop_begin(operands, next + 1), isWide))
        summed[presence - 1].push_back(axis);
    }
    if (!summed[0].empty())
      result = sum(result, summed[0], true);
    if (!summed[1].empty())
      right = sum(right, summed[1], true);
    result = contract(result, right, summed[2]);
  }
  if (outputRank == rank)
    return result;
  if (operands.size() > 1)
    return view(result, ArrayRef(result.shape()).take_front(outputRank));
  return sum(result, llvm::to_vector(llvm::seq(outputRank, rank)));
}

} // namespace

void registerEinsum(Registry &registry) {
  registry.describe("Products", "Operands are contracted from left to right, as PyTorch does when "
                                "`opt_einsum` is not installed.");
  registry.function(Torch, "einsum(equation, *operands)", einsum).cast = Cast::LowerOnCuda;
}

} // namespace willfit
