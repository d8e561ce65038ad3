// The operations that move elements, and their gradients.
#include "Runtime/Compile/Aot/Decompositions.h"

namespace willfit::aot {
namespace indexing {

static Terms indicesOf(ArrayRef<Term> operands) {
  Terms indices;
  llvm::copy_if(operands, std::back_inserter(indices),
                [](Term each) { return each && !isInexact(each.dtype()); });
  return indices;
}

static Term scattered(StringRef name, Term base, ArrayRef<Term> indices, Term values) {
  Terms operands{base};
  operands.append(indices.begin(), indices.end());
  operands.push_back(values);
  Joint &joint = *base.joint;
  return joint.add(Kind::Scatter, name, joint.keep(base.type().like()), operands, {},
                   joint.unique());
}

static void embed(Site &s) {
  Term table = s[0];
  Term indices = s[1];
  s.constants = 0;
  s.give(Kind::Gather, "embedding", {table, indices});
  s.gradient = [=](Term grad) {
    grad = widened(grad);
    Term rows = zeroWhere(unsqueezed(comparison("eq", indices, -1), indices.rank()), grad);
    return Terms{
        scattered("index_put", grad.joint->full(grad.dtype(), table.shape()), indices, rows)};
  };
}

/// The gradient of a gather, whose operands are the incoming gradient and what was saved.
static void scatterIntoZeros(Site &s) {
  StringRef name = s.name().starts_with("index")   ? "index_put"
                   : s.name() == "gather_backward" ? "scatter_add"
                                                   : "scatter";
  s.results = {scattered(name, s.joint.full(s.type().dtype, s.type().shape),
                         indicesOf(s.operands.drop_front()), s[0])};
}

/// The operands are the base, the values and the indices.
static void write(Site &s) {
  bool isPut = s.name() == "index_put";
  bool adds = !isPut && s.attribute(0) != 0;
  ArrayRef<Size> written = s.operation.attributes.drop_front(isPut ? 0 : 1);
  Terms indices(s.operands.drop_front(2));
  bool isBySlices = s.name().starts_with("index");
  StringRef name = isBySlices ? "index_put" : s.name();
  s.results = {scattered(name, s[0], indices, s[1])};
  s.gradient = [=](Term grad) {
    Joint &joint = *grad.joint;
    Terms operands{grad};
    operands.append(indices);
    return Terms{adds ? grad : scattered(name, grad, indices, joint.full(grad.dtype())),
                 joint.add(Kind::Gather, isBySlices ? "index" : "gather",
                           joint.keep({grad.dtype(), written}), operands, {}, joint.unique())};
  };
}

static void spreadSlice(Site &s) {
  s.constants = s.joint.unique();
  s.give(Kind::SliceScatter, s.name() == "slice_backward" ? "slice_scatter" : "select_scatter",
         {s.joint.full(s.type().dtype, s.type().shape), s[0]}, s.described().attributes);
}

static void concatenate(Site &s) {
  Terms parts;
  for (Term part : s.operands)
    if (part.rank() == s.type().rank() && !part.shape()[s.attribute(0)].identical(0))
      parts.push_back(converted(part, s.type().dtype));
  s.constants = 0;
  if (parts.size() < 2) {
    s.give(Kind::Pointwise, parts.empty() ? "full" : "clone", parts);
    return;
  }
  if (llvm::all_of(parts, [&](Term part) { return part.id == parts.front().id; })) {
    Term single = unsqueezed(parts.front(), s.attribute(0));
    Shape shape = single.shape();
    shape[s.attribute(0)] = std::ssize(parts);
    s.results = {reshaped(packed(expanded(single, shape)), s.type().shape)};
    return;
  }
  s.give(Kind::Concat, "cat", parts, s.operation.attributes);
}

static void stackUp(Site &s) {
  int axis = s.attribute(0);
  s.constants = 0;
  if (axis == s[0].rank()) {
    Terms parts;
    for (Term part : s.operands)
      parts.push_back(unsqueezed(part, axis));
    s.give(Kind::Concat, "cat", parts, {axis});
    return;
  }
  Shape shape = s[0].shape();
  shape[axis] *= s.type().shape[axis];
  Term joined =
      s.joint.add(Kind::Concat, "cat", s.joint.keep({s.type().dtype, shape}), s.operands, {axis});
  s.results = {reshaped(joined, s.type().shape)};
}

static void triangle(Site &s) {
  ArrayRef<Size> sides = ArrayRef(s[0].shape()).take_back(2);
  Term columns = unsqueezed(s.joint.iota(sides[1]), 0);
  Term isInside = comparison("le", columns - unsqueezed(s.joint.iota(sides[0]), 1));
  s.give(keepWhere(isInside, s[0]));
}

static void oneHot(Site &s) {
  Term column = unsqueezed(s[0], s[0].rank());
  s.give(comparison("eq", {column, s.joint.iota(s.type().shape.back())}));
}

/// Only constant padding records its amounts.
static void pad(Site &s) {
  ArrayRef<Size> amounts = s.described().attributes;
  s.give(Kind::Gather, amounts.empty() ? "_unsafe_index" : "constant_pad_nd", s[0], amounts);
}

} // namespace indexing

void addIndexing(Decompositions &table) {
  table["embedding"] = indexing::embed;
  table["gather"] = [](Site &s) { s.give(Kind::Gather, "gather", s.operands); };
  table["repeat"] = [](Site &s) { s.give(Kind::Gather, "repeat", s[0], s.operation.attributes); };
  table["flip"] = [](Site &s) { s.give(Kind::Gather, "rev", s[0]); };
  table["index"] =
      table["index_select"] = [](Site &s) { s.give(Kind::Gather, "index", s.operands); };
  for (StringRef name : {"roll", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"})
    table[name] =
        table[name.str() + "_backward"] = [](Site &s) { s.give(Kind::Gather, "index", s[0]); };
  for (StringRef name : {"gather", "index", "index_select", "topk", "sort", "max", "min"})
    table[name.str() + "_backward"] = indexing::scatterIntoZeros;
  for (StringRef name :
       {"scatter", "scatter_add", "index_put", "index_add", "index_copy", "index_fill"})
    table[name] = indexing::write;
  table["slice_backward"] = table["select_backward"] = indexing::spreadSlice;
  table["cat"] = indexing::concatenate;
  table["stack"] = indexing::stackUp;
  for (StringRef name : {"tril", "triu", "tril_backward", "triu_backward"})
    table[name] = indexing::triangle;
  table["one_hot"] = indexing::oneHot;
  table["pad"] = table["pad_backward"] = indexing::pad;
}

} // namespace willfit::aot
