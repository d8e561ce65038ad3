#include "Import/Keras/Operations.h"

#include "Import/Keras/Layers.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::keras {
namespace {

struct Rule {
  /// Keras 3's classes and TensorFlow's functions. `Name:f` gives `f` to the pattern as `$f`.
  StringRef names;
  /// A parameter may have several names, between bars. A pattern uses the first.
  StringRef signature;
  StringRef pattern;
  /// A dtype, or `*` for several results.
  StringRef result = "";
};

constexpr StringRef One = "x|features|input";
constexpr StringRef Two = "x|x1|a, y|x2|b";
constexpr StringRef Reduction = "x|input_tensor, axis=None, keepdims=False";

// A bare name could be hidden by a layer's, so functions have their prefixes.
constexpr auto Rules = std::to_array<Rule>({
    {"Add:+ AddV2:+ add:+ Subtract:- Sub:- subtract:- Multiply:* Mul:* multiply:* Divide:/ "
     "TrueDivide:/ RealDiv:/ divide:/ truediv:/ FloorDivide:// floordiv:// Mod:% floormod:% "
     "Matmul:@",
     Two, "$x $f $y"},
    {"Power pow", Two, "($x) ** $y"},
    {"bias_add", "x|value, y|bias", "$x + $y"},
    {"DivideNoNan divide_no_nan", Two, "torch.where($y == 0, 0, $x / $y)"},
    {"squared_difference", Two, "torch.square($x - $y)"},
    {"Maximum maximum", Two, "torch.clamp(min=$y, input=$x)"},
    {"Minimum minimum", Two, "torch.clamp(max=$y, input=$x)"},
    {"Equal:eq eq:eq equal:eq NotEqual:ne ne:ne not_equal:ne Less:lt less:lt LessEqual:le "
     "less_equal:le Greater:gt greater:gt GreaterEqual:ge greater_equal:ge LogicalAnd:logical_and "
     "logical_and:logical_and LogicalOr:logical_or logical_or:logical_or LogicalXor:logical_xor",
     "x|x1|self, y|x2|other", "torch.$f($x, $y)", "bool"},
    {"LogicalNot:logical_not logical_not:logical_not Isnan:isnan is_nan:isnan Isinf:isinf "
     "Isfinite:isfinite",
     One, "torch.$f($x)", "bool"},
    {"Abs:abs Absolute:abs abs:abs Negative:neg Neg:neg negative:neg Exp:exp exp:exp Expm1:expm1 "
     "Log:log log:log Log1p:log1p log1p:log1p Log2:log2 Log10:log10 Sqrt:sqrt sqrt:sqrt "
     "Rsqrt:rsqrt rsqrt:rsqrt Square:square square:square Reciprocal:reciprocal "
     "reciprocal:reciprocal Sin:sin sin:sin Cos:cos cos:cos Tan:tan tan:tan Arcsin:asin "
     "Arccos:acos Arctan:atan Sinh:sinh Cosh:cosh Tanh:tanh tanh:tanh Sigmoid:sigmoid "
     "sigmoid:sigmoid Erf:erf erf:erf Sign:sign sign:sign Floor:floor floor:floor Ceil:ceil "
     "ceil:ceil round:round StopGradient:detach stop_gradient:detach Copy:clone",
     One, "torch.$f($x)"},
    {"Round", "x, decimals=0", "torch.round($x)"},
    {"Relu:relu relu:relu Relu6:relu6 relu6:relu6 Selu:selu selu:selu Softplus:softplus "
     "softplus:softplus Softsign:softsign softsign:softsign Mish:mish HardSigmoid:hardsigmoid "
     "HardSilu:hardswish HardTanh:hardtanh LogSigmoid:logsigmoid",
     One, "F.$f($x)"},
    {"Silu silu swish", "x|features, beta=1", "F.silu($x)"},
    {"Elu:elu elu:elu Celu:celu", "x|features, alpha=1", "F.$f($x, $alpha)"},
    {"LeakyRelu leaky_relu", "x|features, alpha|negative_slope=0.2", "F.leaky_relu($x, $alpha)"},
    {"ReLU", "x, negative_slope=0, max_value=None, threshold=0",
     "F.leaky_relu($x, $negative_slope)"},
    {"Gelu gelu", "x|features, approximate=False", "F.gelu($x)"},
    {"Softmax:softmax softmax:softmax LogSoftmax:log_softmax log_softmax:log_softmax Glu:glu",
     "x|logits, axis=-1", "F.$f($x, $axis)"},
    {"Clip clip_by_value", "x|t, x_min|clip_value_min, x_max|clip_value_max",
     "torch.clamp($x, $x_min, $x_max)"},
    {"Where where", "condition, x|x1, y|x2", "torch.where($condition.bool(), $x, $y)"},
    {"Cast cast ConvertToTensor convert_to_tensor", "x|value, dtype", "$x.to($dtype)"},
    {"identity convert_to_tensor ConvertToTensor ensure_shape", "x|input|value, shape=None", "$x"},
    {"Sum:sum reduce_sum:sum Mean:mean reduce_mean:mean Prod:prod reduce_prod:prod Max:amax "
     "Amax:amax reduce_max:amax Min:amin Amin:amin reduce_min:amin Std:std reduce_std:std Var:var "
     "reduce_variance:var Logsumexp:logsumexp reduce_logsumexp:logsumexp",
     Reduction, "$x.$f($axis, keepdim=$keepdims)"},
    {"Any:any reduce_any:any All:all reduce_all:all", Reduction, "$x.$f($axis, keepdim=$keepdims)",
     "bool"},
    {"Argmax:argmax Argmin:argmin", Reduction, "$x.$f($axis, keepdim=$keepdims).int()", "i32"},
    {"argmax:argmax argmin:argmin", "x|input, axis=0, dtype|output_type=\"int64\"",
     "$x.$f($axis).to($dtype)"},
    {"Norm norm", "x|tensor, ord=None, axis=None, keepdims=False",
     "$x.norm(dim=$axis, keepdim=$keepdims)"},
    {"Normalize l2_normalize", "x, axis=-1, order=2, epsilon=None",
     "F.normalize($x, $order, $axis)"},
    {"Moments moments", "x, axes, keepdims=False",
     "($x.mean($axes, $keepdims), $x.var($axes, False, $keepdims))", "*"},
    {"Cumsum:cumsum cumsum:cumsum Cumprod:cumprod", "x, axis=0", "$x.$f($axis)"},
    {"TopK top_k", "x|input, k=1, sorted=True", "$x.topk($k)", "*"},
    {"Reshape reshape", "x|tensor, shape|newshape", "$x.reshape($shape)"},
    {"Ravel", "x", "$x.flatten()"},
    {"ExpandDims expand_dims", "x|input, axis", "$x.unsqueeze($axis)"},
    {"Squeeze squeeze", "x|input, axis=None", "$x.squeeze($axis)"},
    {"Transpose transpose", "x|a, axes|perm", "$x.permute($axes)"},
    {"Transpose transpose", "x|a", "$x.permute(*reversed(range($x.ndim)))"},
    {"Swapaxes", "x, axis1, axis2", "$x.transpose($axis1, $axis2)"},
    {"Moveaxis", "x, source, destination", "$x.movedim($source, $destination)"},
    {"BroadcastTo broadcast_to", "x|input, shape", "$x.expand($shape)"},
    {"Tile tile", "x|input, repeats|multiples", "$x.tile($repeats)"},
    {"Repeat repeat", "x|input, repeats, axis=None", "$x.repeat_interleave($repeats, $axis)"},
    {"Flip reverse", "x|tensor, axis", "$x.flip($axis)"},
    {"Roll roll", "x|input, shift, axis=None", "$x.roll($shift, $axis)"},
    {"Tril:tril Triu:triu", "x, k=0", "$x.$f($k)"},
    {"Pad pad", "x|tensor, widths|pad_width|paddings, mode=None, constant_values=None",
     "F.pad($x, [size for pair in reversed($widths) for size in pair])"},
    {"Concatenate:cat concat:cat Stack:stack stack:stack", "tensors|xs|x|values, axis=0",
     "torch.$f($tensors, $axis)"},
    {"Split split", "x|value, count|indices_or_sections|num_or_size_splits, axis=0",
     "$x.chunk($count, $axis)", "*"},
    {"split", "x|value, sizes|num_or_size_splits, axis=0", "$x.split($sizes, $axis)", "*"},
    {"Split", "x, cuts|indices_or_sections, axis=0",
     "$x.split([end - start for start, end in zip([0] + $cuts, $cuts + [$x.shape[$axis]])], $axis)",
     "*"},
    {"Unstack unstack", "x|value, num=None, axis=0", "$x.unbind($axis)", "*"},
    {"GetItem getitem", "x|tensor, key|slice_spec", "$x[$key]"},
    {"Take gather", "x|params, indices, axis",
     "$x.index_select($axis, $indices.flatten().long()).unflatten($axis, $indices.shape)"},
    {"gather", "x|params, indices", "$x[$indices]"},
    {"TakeAlongAxis", "x, indices, axis", "$x.gather($axis, $indices.long())"},
    {"OneHot one_hot", "x|indices, classes|num_classes|depth, axis=-1, dtype=\"float32\"",
     "F.one_hot($x.long(), $classes).movedim(-1, $axis).to($dtype)"},
    {"ZerosLike:zeros zeros_like:zeros OnesLike:ones ones_like:ones", "x|input",
     "torch.$f_like($x)"},
    {"zeros:zeros ones:ones", "shape, dtype=\"float32\"", "torch.$f($shape, dtype=$dtype)"},
    {"range", "start, limit=None, delta=1", "torch.arange($start, $limit, $delta)", "i64"},
    {"shape", "x|input, out_type=None", "$x.shape", "i64"},
    {"matmul", "x|a, y|b, transpose_a=False, transpose_b=False",
     "($x.mT if $transpose_a else $x) @ ($y.mT if $transpose_b else $y)"},
    {"Dot", Two, "$x @ $y"},
    {"Einsum einsum", "equation|subscripts, *operands", "torch.einsum($equation, *$operands)"},
    {"DotProductAttention", "query, key, value, scale=None, is_causal=False, flash_attention=None",
     "F.scaled_dot_product_attention($query.transpose(1, 2), $key.transpose(1, 2), "
     "$value.transpose(1, 2), is_causal=$is_causal).transpose(1, 2)"},
    {"BinaryCrossentropy", "target, output, from_logits=False",
     "F.binary_cross_entropy_with_logits($output, $target.to($output.dtype), reduction=\"none\")"},
    {"CategoricalCrossentropy", "target, output, from_logits=False, axis=-1",
     "-($target * F.log_softmax($output, $axis)).sum($axis)"},
    {"SparseCategoricalCrossentropy", "target, output, from_logits=False, axis=-1",
     "F.cross_entropy($output.movedim($axis, -1).flatten(0, -2), $target.flatten().long(), "
     "reduction=\"none\").view($target.shape)"},
    {"sigmoid_cross_entropy_with_logits", "labels, logits",
     "F.binary_cross_entropy_with_logits($logits, $labels, reduction=\"none\")"},
    {"softmax_cross_entropy_with_logits", "labels, logits, axis=-1",
     "-($labels * F.log_softmax($logits, $axis)).sum($axis)"},
    {"sparse_softmax_cross_entropy_with_logits", "labels, logits",
     "F.cross_entropy($logits.flatten(0, -2), $labels.flatten().long(), "
     "reduction=\"none\").view($labels.shape)"},
    {"dropout", "x, rate, seed=None", "F.dropout($x, $rate)"},
    {"band_part", "x|input, num_lower, num_upper", "$x.tril()"},
    {"embedding_lookup", "x|params, ids", "F.embedding($ids, $x)"},
    // Written by the Python package's tracer.
    {"TapeGradient", "target, source", "grad($target.sum(), $source, create_graph=True)[0]"},
    {"resize", "x|images, size, method=None",
     "F.interpolate($x.movedim(-1, 1), $size).movedim(1, -1)"},
    {"depth_to_space", "x|input, block_size",
     "F.pixel_shuffle($x.movedim(-1, 1), $block_size).movedim(1, -1)"},
});

using Bindings = std::map<StringRef, Term>;

struct Arguments {
  std::string name;
  std::vector<Term> positional;
  std::map<std::string, Term> named;
};

/// A config is no part of the graph, so what looks like a tensor there is none.
Term readConstant(const json::Value &value) {
  Term term = readTerm(value);
  return term.contains(Term::Tensor) ? Term{.kind = Term::Opaque} : term;
}

/// TensorFlow 2.0 to 2.3 kept a node of the graph, with its constant inputs apart.
Arguments rawArguments(const Spec &operation, const Call &call) {
  const json::Object *node = operation.config->getObject("node_def");
  Arguments arguments{node ? node->getString("op").value_or("").str() : ""};
  for (const Term *tensor : call.tensors())
    arguments.positional.push_back(*tensor);
  if (const json::Object *constants = operation.config->getObject("constants"))
    for (auto [key, value] : sortedEntries(*constants))
      if (size_t place = 0; llvm::to_integer(key, place) && place <= arguments.positional.size())
        arguments.positional.insert(arguments.positional.begin() + static_cast<ptrdiff_t>(place),
                                    readConstant(*value));
  if (const json::Object *attributes = node ? node->getObject("attr") : nullptr)
    for (auto [key, value] : sortedEntries(*attributes))
      if (!key.starts_with("T") && !key.starts_with("_"))
        arguments.named[key.str()] = {.kind = Term::Opaque};
  return arguments;
}

Arguments argumentsOf(const Spec &operation, const Call &call) {
  if (operation.className == "TensorFlowOpLayer")
    return rawArguments(operation, call);
  Arguments arguments{operation.className.str(), call.positional, call.named};
  if (std::optional<StringRef> function = operation.config->getString("function")) {
    arguments.name = function->substr(function->rfind('.') + 1).str();
    return arguments;
  }
  for (auto [key, value] : sortedEntries(*operation.config))
    arguments.named.try_emplace(key.str(), readConstant(*value));
  return arguments;
}

/// Fails if a required argument is missing, or if one that the rule does not know is set.
std::optional<Bindings> bind(const Rule &rule, Arguments given) {
  Bindings bound;
  size_t next = 0;
  for (auto [names, fallback] : parseFormals(rule.signature)) {
    Term &value = bound[names.split('|').first.ltrim('*')];
    for (StringRef name : llvm::split(names, '|'))
      if (auto node = given.named.extract(name.str()))
        value = node.mapped();
    if (names.starts_with("*")) {
      value = {.kind = Term::List, .items = ArrayRef(given.positional).drop_front(next)};
      next = given.positional.size();
    } else if (value.isNone() && next < given.positional.size()) {
      value = given.positional[next++];
    }
    if (value.isNone() && !fallback.empty())
      value.text = fallback.str();
    else if (value.isNone() || value.contains(Term::Opaque) ||
             (names.starts_with("count") && value.kind == Term::List))
      return std::nullopt;
  }
  auto isUnset = [](const Term &term) { return term.isNone() || term.text == "False"; };
  for (const auto &[name, value] : given.named)
    if (name != "name" && !isUnset(value) && (name != "batch_dims" || value.text != "0"))
      return std::nullopt;
  if (!llvm::all_of(ArrayRef(given.positional).drop_front(next), isUnset))
    return std::nullopt;
  return bound;
}

/// A list of numbers where a tensor is due. Past a few, their values would only be clutter.
std::string constantTensor(const Term &list, function_ref<std::string(const Term &)> write) {
  constexpr size_t MostShown = 16;
  std::vector<std::string> shape;
  size_t count = 1;
  for (const Term *level = &list; level && level->kind == Term::List;
       level = level->items.empty() ? nullptr : &level->items.front()) {
    shape.push_back(std::to_string(level->items.size()));
    count *= level->items.size();
  }
  return count <= MostShown ? "torch.tensor(" + write(list) + ")"
                            : "torch.empty(" + llvm::join(shape, ", ") + ")";
}

Expression expand(const Rule &rule, StringRef function, const Bindings &bound,
                  function_ref<std::string(const Term &)> write) {
  Expression result{.dtype = rule.result.trim('*').str(), .hasSeveralResults = rule.result == "*"};
  SmallVector<StringRef> pieces;
  rule.pattern.split(pieces, '$');
  result.text = pieces.front().str();
  for (StringRef piece : llvm::drop_begin(pieces)) {
    StringRef name = piece.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    auto found = bound.find(name);
    if (found == bound.end()) {
      result.text += function.str() + piece.drop_front().str();
      continue;
    }
    const Term &value = found->second;
    if (name == "dtype") {
      result.dtype = dtypeName(StringRef(value.text).trim('"'));
      result.text += result.dtype.empty() ? write(value) : result.dtype;
    } else if (value.kind == Term::List && name == "key") {
      std::string items = write(value);
      result.text += items.substr(1, items.size() - 2);
    } else if (value.kind == Term::List && isOneOf(name, "x y indices") &&
               !value.contains(Term::Tensor)) {
      result.text += constantTensor(value, write);
    } else {
      result.text += write(value);
    }
    result.text += piece.drop_front(name.size());
  }
  return result;
}

} // namespace

bool isOperation(const Spec &layer) {
  if (isOneOf(layer.className, "TFOpLambda SlicingOpLambda TensorFlowOpLayer"))
    return true;
  if (std::optional<StringRef> module = layer.entry->getString("module"))
    return !layer.isForeign() && (module->contains(".ops") || module->contains(".activations."));
  // An `.h5` file names no modules, but only a layer is `trainable`.
  const json::Array *nodes = layer.entry->getArray("inbound_nodes");
  return !layer.entry->get("module") && !layer.find("trainable") && !layer.isModel() && nodes &&
         !nodes->empty() && nodes->front().getAsObject();
}

Expression translateOperation(const Spec &operation, const Call &call,
                              function_ref<std::string(const Term &)> write) {
  Arguments arguments = argumentsOf(operation, call);
  bool isKnown = false;
  for (const Rule &rule : Rules)
    for (StringRef entry : llvm::split(rule.names, ' ')) {
      auto [name, function] = entry.split(':');
      if (name != arguments.name)
        continue;
      isKnown = true;
      if (std::optional<Bindings> bound = bind(rule, arguments))
        return expand(rule, function, *bound, write);
    }
  throw Untranslated{operation.config->getString("function").value_or(arguments.name).str(),
                     isKnown ? "is not translated with these arguments"
                             : "is an operation that is not translated"};
}

} // namespace willfit::keras
