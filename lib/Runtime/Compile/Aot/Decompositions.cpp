// The operations that stay one node, and the simplest that do not.
#include "Runtime/Compile/Aot/Decompositions.h"

#include <llvm/ADT/StringSet.h>

namespace willfit::aot {

Term Site::give(Term result) {
  result = converted(result, type().dtype);
  bool isOwn = result.node().origin == &operation && result.node().kind == Kind::Pointwise;
  if (isOwn && result.shape() == type().shape)
    result.node().type = &type();
  results = {result};
  return result;
}

Term Site::give(Kind kind, StringRef name, ArrayRef<Term> from, ArrayRef<Size> attributes) {
  results = {joint.add(kind, name, &type(), from, attributes, constants)};
  return results.front();
}

Kind kindOfView(const Operation &view, const TensorType &source, const TensorType &result) {
  static const llvm::StringSet<> Reshaping{"view",   "squeeze", "unsqueeze", "alias",
                                           "detach", "stash",   "as_strided"};
  if (view.info.has(trait::Permutes))
    return Kind::Permute;
  if (view.info.name == "expand")
    return Kind::Expand;
  return Reshaping.contains(view.info.name) && source.dtype == result.dtype ? Kind::Reshape
                                                                            : Kind::Slice;
}

namespace {

void asView(Site &s) {
  for (const TensorType *type : s.types) {
    Kind kind = kindOfView(s.operation, s[0].type(), *type);
    // Where a slice starts is not recorded.
    s.results.push_back(
        s.joint.add(kind, s.name(), type, s[0],
                    kind == Kind::Reshape ? ArrayRef<Size>() : s.operation.attributes,
                    kind == Kind::Slice ? s.joint.unique() : 0));
  }
  if (s.name() == "as_strided")
    s.gradient = [](Term grad) { return Terms{grad}; };
}

void asExtern(Site &s) {
  StringRef name =
      s.name() == "transposed_convolution_backward" ? "convolution_backward" : s.name();
  s.results = s.joint.addAll(Kind::Extern, name, s.types, s.operands, s.described().attributes,
                             s.operation.info.is(OpClass::Product) ? 0 : s.joint.unique());
}

void asPointwise(Site &s) {
  static const llvm::StringSet<> WithoutConstants{
      "neg", "abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "sign", "reciprocal", "clone"};
  Terms operands;
  for (Term operand : s.operands) {
    if (operand && operand.node().isNumber() && s.name() != "where")
      continue;
    if (operand)
      operands.push_back(operand);
  }
  if (WithoutConstants.contains(s.name()) || (operands.size() > 1 && s.name() != "clamp"))
    s.constants = 0;
  s.give(Kind::Pointwise, s.name(), operands);
}

void asConstructor(Site &s) {
  StringRef name = s.name();
  name.consume_front("new_");
  name.consume_back("_like");
  // Circular padding fills an empty tensor too. That is a buffer, even if it is only read.
  if (name == "empty" || name == "pad")
    return asExtern(s);
  if (name == "zeros" || name == "zero")
    s.constants = 0;
  if (s.constants == 0 || name == "ones" || name == "full" || name == "fill")
    s.give(Kind::Pointwise, "full", {});
  else if (name == "rand" || name == "randn" || name == "randint" || name == "normal" ||
           name == "uniform")
    s.give(converted(s.joint.random({mathType(s.type().dtype), s.type().shape}), s.type().dtype));
  else if (name == "scalar" || name == "tensor" || name == "eye" || name == "linspace")
    s.give(Kind::Pointwise, name, {});
  else if (name == "arange")
    s.give(Kind::Pointwise, "iota", {});
  else
    asExtern(s);
}

void asConversion(Site &s) {
  s.constants = 0;
  s.give(Kind::Pointwise, s[0].dtype() == s.type().dtype ? "clone" : "convert_element_type", s[0]);
}

void asCopy(Site &s) {
  s.constants = 0;
  s.give(Kind::Pointwise, "clone", expanded(converted(s[1], s.type().dtype), s.type().shape));
}

void fillWhereMasked(Site &s) {
  if (!s[1] || s[1].dtype() != DType::Bool)
    return asPointwise(s);
  Term value = s[2] ? s[2]
                    : s.joint.add(Kind::Pointwise, "full", s.joint.keep({s.type().dtype, {}}), {},
                                  {}, s.constants);
  s.give(choose(s[1], value, s[0]));
}

void asReduction(Site &s) {
  s.constants = 0;
  if (s.types.size() == 1) {
    s.give(Kind::Reduction, s.name() == "all" ? "any" : s.name(), s[0], s.operation.attributes);
    return;
  }
  // `max` along an axis records only its shape.
  const Shape &shape = s.type().shape;
  int64_t axis =
      std::mismatch(shape.begin(), shape.end(), s[0].shape().begin()).first - shape.begin();
  axis = std::min<int64_t>(axis, s[0].rank() - 1);
  s.results = s.joint.addAll(Kind::Reduction, s.name(), s.types, s[0],
                             axis < 0 ? Shape() : Shape{axis}, s.joint.unique());
}

Term reducedLike(const Site &s, StringRef name, Term input) {
  return reduced(name, input, s.operation.attributes, s.type().rank() == input.rank());
}

void vectorNorm(Site &s) {
  s.give(pointwise("pow", reducedLike(s, "sum", pointwise("pow", widened(s[0]), 2)), 0.5));
}

void logSumExp(Site &s) {
  Term input = widened(s[0]);
  Term largest = reduced("amax", input, s.operation.attributes, true);
  largest = zeroWhere(comparison("eq", pointwise("abs", largest)), largest);
  Term total = reducedLike(s, "sum", pointwise("exp", input - largest));
  s.give(pointwise("log", total) + reshaped(largest, total.shape()));
}

void productWithVector(Site &s) {
  s.give(summed(widened(s[0]) * widened(s[1]), {s[0].rank() - 1}));
}

void addProduct(Site &s) { s.give(widened(s[0]) + widened(s[1]) * 1 * widened(s[2])); }

void clampBetween(Site &s) {
  if (s.operands.size() == 1)
    s.give(
        s.joint.add(Kind::Pointwise, "clamp_max", &s.type(),
                    s.joint.add(Kind::Pointwise, "clamp_min", &s.type(), s[0], {}, s.constants)));
}

void asScan(Site &s) { s.give(Kind::Scan, s.name(), s[0], s.operation.attributes); }

bool broadcastsToResult(const Site &s) {
  return s.types.size() == 1 && llvm::all_of(s.operands, [&](Term operand) {
           return !operand ||
                  (operand.rank() <= s.type().rank() &&
                   llvm::all_of(
                       llvm::zip(llvm::reverse(operand.shape()), llvm::reverse(s.type().shape)),
                       [](auto sizes) {
                         auto [given, whole] = sizes;
                         return given.identical(1) || given == whole || given == 1;
                       }));
         });
}

Decompositions allDecompositions() {
  Decompositions table{
      {"to", asConversion},
      {"cached_cast", asConversion},
      {"copy", asCopy},
      {"masked_fill", fillWhereMasked},
      {"addcmul", addProduct},
      {"clamp", clampBetween},
      {"norm", vectorNorm},
      {"logsumexp", logSumExp},
      {"std", [](Site &s) { s.give(pointwise("sqrt", reducedLike(s, "var", widened(s[0])))); }},
      {"dot", productWithVector},
      {"mv", productWithVector},
      {"cumsum", asScan},
      {"cumprod", asScan}};
  for (StringRef name : {"fill", "zero", "normal", "uniform"})
    table[name] = asConstructor;
  for (StringRef name : {"sum", "mean", "prod", "var", "amax", "amin", "argmax", "argmin", "any",
                         "all", "max", "min"})
    table[name] = asReduction;
  for (auto add : {addActivations, addNormalizations, addLosses, addIndexing, addWindows})
    add(table);
  return table;
}

} // namespace

void decompose(Site &site) {
  static const Decompositions Table = allDecompositions();
  const OpInfo &op = site.operation.info;
  if (site.operation.effect == Effect::View || site.operation.effect == Effect::Alias)
    return asView(site);
  // Inductor writes no code for complex numbers.
  if (isComplex(site.type().dtype) ||
      llvm::any_of(site.operands, [](Term each) { return each && isComplex(each.dtype()); }))
    return asExtern(site);
  if (site.operands.empty() && !op.has(trait::MakesNoise))
    return asConstructor(site);
  if (site.name() == "mul" && site[1] && site[1].node().origin &&
      site[1].node().origin->info.has(trait::MakesNoise) &&
      site.operation.effect == Effect::Allocate && !site.joint.differentiated &&
      identical(site[0].shape(), site[1].shape()))
    return dropOut(site);
  if (auto *byName = Table.lookup(op.name))
    byName(site);
  if (!site.results.empty())
    return;
  if (site.described().info.is(OpClass::Pointwise) && broadcastsToResult(site))
    asPointwise(site);
  else
    asExtern(site);
}

} // namespace willfit::aot
