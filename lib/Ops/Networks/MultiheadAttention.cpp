// MultiheadAttention. PyTorch writes it in Python, so a temporary lives until its name is rebound
// or the function returns; the variables here are kept and replaced at the same points.
#include "Ops/Networks/MultiheadAttention.h"

#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

static Tensor canonicalMask(const Tensor &mask, DType dtype) {
  if (!mask || isFloating(mask.dtype()))
    return mask;
  requireDType(mask, DType::Bool, "a mask that is not floating-point");
  return maskedFill(fresh(mask.builder(), "zeros", mask.type().like(dtype)), mask, true);
}

AttentionMasks AttentionMasks::canonical(DType dtype) const {
  Tensor canonicalPadding = canonicalMask(padding, dtype);
  return {canonicalMask(attention, dtype), canonicalPadding};
}

void AttentionMasks::check(Size batch, Size queryLength, Size keyLength, Size heads) const {
  if (padding)
    requireShape(padding,
                 padding.rank() == 1 && batch == 1 ? Shape{keyLength} : Shape{batch, keyLength},
                 "the key padding mask");
  if (attention)
    requireShape(attention,
                 attention.rank() == 3 ? Shape{batch * heads, queryLength, keyLength}
                                       : Shape{queryLength, keyLength},
                 "the attention mask");
}

Tensor AttentionMasks::merged(const Tensor &query, Size heads) const {
  Size batch = query.size(0);
  Size length = query.size(1);
  check(batch, length, length, heads);
  if (!attention || !padding)
    return attention ? attention : padding;
  return Kernel({"add", OpClass::Pointwise}, {attention, padding})
      .make({resultType({attention, padding}), {batch, heads, length, length}});
}

bool allowsFusedAttention(const Instance &attention) {
  const Arguments &own = attention.hyperparameters;
  const Builder &builder = attention.builder();

  return !attention.isTraining() && own.flag("batch_first") && own.flag("bias") &&
         !own.flag("add_bias_kv") && !own.flag("add_zero_attn") && own.size("num_heads") % 2 == 0 &&
         attention.weight("in_proj_weight") &&
         (!builder.modes.autocast || !builder.kernels.hasStrictAutocast());
}

bool tracksGradients(const Instance &layer, const Tensor &input) {
  return input.isTracked() ||
         llvm::any_of(layer.weights,
                      [](const auto &weight) { return weight.second.isTracked(); }) ||
         llvm::any_of(layer.children,
                      [&](const Instance *child) { return tracksGradients(*child, input); });
}

Size fusedAttentionBytes(const Tensor &input, Size heads, bool hasMask) {
  Size unit = input.type().bytes();
  Size scoreCount = input.size(0) * heads * input.size(1) * input.size(1);
  Size scores = TensorType(input.dtype(), scoreCount).bytes();
  // The packed projection is copied into heads; then come the scores, and a masked copy of them.
  return std::max(6 * unit, 3 * unit + (hasMask ? 2 * scores + scoreCount : scores));
}

namespace {

struct Projections {
  Tensor query;
  Tensor key;
  Tensor value;
};

/// Splits a packed projection into contiguous parts that share one storage.
SmallVector<Tensor, 3> unpack(Tensor packed, int64_t count) {
  Shape shape = packed.shape();
  shape.back() = count;
  shape.push_back(floorDiv(packed.size(-1), count));
  packed = contiguous(moveAxis(view(packed, shape), -2, 0));
  SmallVector<Tensor, 3> parts;
  while (std::ssize(parts) < count)
    parts.push_back(select(packed, 0));
  return parts;
}

Projections project(const Instance &self, const Projections &inputs) {
  Tensor weight = self.weight("in_proj_weight");
  Tensor bias = self.weight("in_proj_bias");
  Size width = inputs.query.size(-1);
  if (weight && inputs.key.is(inputs.value) && inputs.query.is(inputs.key)) {
    SmallVector<Tensor, 3> parts = unpack(linear(inputs.query, weight, bias), 3);
    return {parts[0], parts[1], parts[2]};
  }
  Shape widths = weight && inputs.key.is(inputs.value) ? Shape{width, 2 * width} : Shape(3, width);
  SmallVector<Tensor, 3> weights =
      weight ? split(weight, widths, 0)
             : SmallVector<Tensor, 3>{self.weight("q_proj_weight"), self.weight("k_proj_weight"),
                                      self.weight("v_proj_weight")};
  SmallVector<Tensor, 3> biases = bias ? split(bias, widths, 0) : SmallVector<Tensor, 3>(3);
  Tensor query = linear(inputs.query, weights[0], biases[0]);
  if (widths.size() == 3)
    return {query, linear(inputs.key, weights[1], biases[1]),
            linear(inputs.value, weights[2], biases[2])};
  SmallVector<Tensor, 3> parts = unpack(linear(inputs.key, weights[1], biases[1]), 2);
  return {query, parts[0], parts[1]};
}

/// `F.multi_head_attention_forward`, on inputs that have their length first.
class Attention {
public:
  Attention(Instance &self, const Arguments &options, const Projections &inputs,
            AttentionMasks masks)
      : self(self), options(options), heads(self.hyperparameters.size("num_heads")),
        length(inputs.query.size(0)), batch(inputs.query.size(1)), width(inputs.query.size(2)),
        headWidth(floorDiv(width, heads)), masks(std::move(masks)), parts(project(self, inputs)),
        isCausal(options.flag("is_causal") && !this->masks.padding),
        dropoutRate(self.isTraining() ? self.hyperparameters.real("dropout") : 0) {}

  std::pair<Tensor, Tensor> run() {
    if (isCausal && !options.flag("need_weights"))
      masks.attention = {};
    if (masks.attention && masks.attention.rank() == 2)
      masks.attention = unsqueeze(masks.attention, 0);
    splitHeads();
    if (masks.padding) {
      Size keys = parts.key.size(1);
      masks.padding =
          reshape(expand(view(masks.padding, {batch, 1, 1, keys}), {batch, heads, 1, keys}),
                  {batch * heads, 1, keys});
      masks.attention = masks.attention ? masks.attention + masks.padding : masks.padding;
    }
    return options.flag("need_weights") ? attendWithWeights() : std::pair(attendFused(), Tensor());
  }

private:
  void appendKey(function_ref<Tensor(const Tensor &, StringRef)> extended) {
    parts.key = extended(parts.key, "bias_k");
    parts.value = extended(parts.value, "bias_v");
    for (Tensor *mask : {&masks.attention, &masks.padding})
      if (*mask)
        *mask = pad(*mask, {0, 1});
  }

  void splitHeads() {
    if (self.weight("bias_k"))
      appendKey([&](const Tensor &part, StringRef name) {
        return cat({part, repeat(self.weight(name), {1, batch, 1})}, 0);
      });
    for (Tensor *part : {&parts.query, &parts.key, &parts.value})
      *part = transpose(view(*part, {part->size(0), batch * heads, headWidth}), 0, 1);
    if (self.hyperparameters.flag("add_zero_attn"))
      appendKey([&](const Tensor &part, StringRef) {
        return cat({part, zeros(self.builder(), part.dtype(), {batch * heads, 1, headWidth})}, 1);
      });
  }

  /// `attended` is replaced, as its Python namesake is.
  Tensor projectOut(Tensor &attended, ArrayRef<int> order) {
    attended = view(contiguous(permute(attended, order)), {length * batch, width});
    Instance &projection = self.child("out_proj");
    attended = linear(attended, projection.weight("weight"), projection.weight("bias"));
    return view(attended, {length, batch, width});
  }

  std::pair<Tensor, Tensor> attendWithWeights() {
    Tensor scaled = parts.query * operand(self.builder(), 1.0);
    Tensor weights = masks.attention ? addProduct(masks.attention, scaled, transpose(parts.key))
                                     : bmm(scaled, transpose(parts.key));
    weights = call("softmax", self.builder(), {{weights}, {-1}}).tensor("");
    weights = dropout(weights, dropoutRate, true);
    Tensor attended = bmm(weights, parts.value);
    Tensor output = projectOut(attended, {1, 0, 2});
    weights = view(weights, {batch, heads, length, parts.key.size(1)});
    return {output, options.flag("average_attn_weights") ? mean(weights, 1) : weights};
  }

  Tensor attendFused() {
    Tensor &mask = masks.attention;
    if (mask)
      mask = mask.size(0) == 1 ? unsqueeze(mask, 0)
                               : view(mask, {batch, heads, -1, parts.key.size(1)});
    for (Tensor *part : {&parts.query, &parts.key, &parts.value})
      *part = view(*part, {batch, heads, part->size(1), headWidth});
    Tensor attended = scaledDotProductAttention(parts.query, parts.key, parts.value, mask,
                                                {dropoutRate, isCausal});
    return projectOut(attended, {2, 0, 1, 3});
  }

  Instance &self;
  const Arguments &options;
  Size heads;
  Size length;
  Size batch;
  Size width;
  Size headWidth;
  AttentionMasks masks;
  Projections parts;
  bool isCausal;
  double dropoutRate;
};

/// Four projections, and two products with the scores.
constexpr OpInfo WholeAttention{.name = "fused_attention",
                                .opClass = OpClass::Attention,
                                .cast = Cast::Lower,
                                .cost = [](const OperationTypes &types) {
                                  SmallVector<int64_t> input = types.operand(0);
                                  return saturatedProduct(input, (4 * input[2]) + (2 * input[1]));
                                }};

Object fusedAttention(Instance &self, const Arguments &a, const AttentionMasks &masks) {
  Size heads = self.hyperparameters.size("num_heads");
  Tensor mask = masks.merged(a.input(), heads);
  Instance &projection = self.child("out_proj");
  SmallVector<Tensor, 8> operands{a.input(),
                                  a.input(),
                                  a.input(),
                                  self.weight("in_proj_weight"),
                                  self.weight("in_proj_bias"),
                                  projection.weight("weight"),
                                  projection.weight("bias"),
                                  mask};
  AutocastScope cast(WholeAttention.cast, SmallVector<Tensor *>(llvm::make_pointer_range(operands)),
                     AutocastScope::OfKernel);
  const Tensor &input = operands.front();
  Size length = input.size(1);
  SmallVector<TensorType, 2> types{{input.dtype(), input.shape()}};
  Size held = fusedAttentionBytes(input, heads, static_cast<bool>(mask));
  if (a.flag("need_weights")) {
    TensorType perHead(input.dtype(), {input.size(0), heads, length, length});
    types.push_back(a.flag("average_attn_weights")
                        ? TensorType(input.dtype(), {input.size(0), length, length})
                        : perHead);
    held = std::max(held, 5 * input.type().bytes() + perHead.bytes());
  }
  for (const TensorType &type : types)
    held = held - type.bytes();
  SmallVector<Tensor, 3> results = Kernel(WholeAttention, operands)
                                       .calls(input.kernels().productLibrary(false))
                                       .scratch(std::max<Size>(held, 0))
                                       .makeAll(types);
  results.resize(2);
  return Object::tupleOf(results);
}

Object attend(Instance &self, Arguments &a) {
  const Arguments &own = self.hyperparameters;
  Projections inputs{a.tensor("query"), a.tensor("key"), a.tensor("value")};
  int rank = inputs.query.rank();
  int batchAxis = own.flag("batch_first") ? 0 : 1;
  requireRank(inputs.key, rank, rank, "the key, like the query,");
  requireRank(inputs.value, rank, rank, "the value, like the query,");
  for (int axis = 0; axis + 1 < rank; ++axis)
    requireSameSize(inputs.key, axis, inputs.value, axis, "MultiheadAttention");
  if (rank == 3)
    requireSameSize(inputs.query, batchAxis, inputs.key, batchAxis, "MultiheadAttention");

  AttentionMasks given{a.optionalTensor("attn_mask"), a.optionalTensor("key_padding_mask")};
  AttentionMasks masks = given.canonical(inputs.query.dtype());
  bool isSelf = inputs.query.is(inputs.key) && inputs.key.is(inputs.value);
  bool hasFloatMask = (given.attention && given.attention.is(masks.attention)) ||
                      (given.padding && given.padding.is(masks.padding));
  if (rank == 3 && isSelf && !hasFloatMask && allowsFusedAttention(self) &&
      !self.builder().module.target.isCompiled &&
      inputs.query.dtype() == self.weight("in_proj_weight").dtype() &&
      !tracksGradients(self, inputs.query))
    return fusedAttention(self, a, masks);

  if (a.flag("is_causal") && !masks.attention)
    a.reject("is_causal",
             "`is_causal` is only a hint here; PyTorch needs the causal `attn_mask` too");
  if (rank == 2) {
    inputs = {unsqueeze(inputs.query, 1), unsqueeze(inputs.key, 1), unsqueeze(inputs.value, 1)};
  } else if (batchAxis == 0) {
    Tensor query = transpose(inputs.query, 0, 1);
    Tensor key = isSelf ? query : transpose(inputs.key, 0, 1);
    inputs = {query, key, inputs.key.is(inputs.value) ? key : transpose(inputs.value, 0, 1)};
  }
  masks.check(inputs.query.size(1), inputs.query.size(0), inputs.key.size(0),
              own.size("num_heads"));
  auto [output, weights] = Attention(self, a, inputs, masks).run();
  if (rank == 2)
    return Object::tuple({squeeze(output, 1), weights ? squeeze(weights, 0) : weights});
  return Object::tuple({batchAxis == 0 ? transpose(output, 0, 1) : output, weights});
}

void declareProjections(Instance &self) {
  const Arguments &own = self.hyperparameters;
  Size width = own.positive("embed_dim");
  requireDivisible(width, "`embed_dim`", own.positive("num_heads"), "num_heads");
  own.probability("dropout");
  Size keyWidth = own.has("kdim") ? own.positive("kdim") : width;
  Size valueWidth = own.has("vdim") ? own.positive("vdim") : width;
  if (keyWidth == width && valueWidth == width) {
    self.parameter("in_proj_weight", {3 * width, width});
  } else {
    self.parameter("q_proj_weight", {width, width});
    self.parameter("k_proj_weight", {width, keyWidth});
    self.parameter("v_proj_weight", {width, valueWidth});
  }
  if (own.flag("bias"))
    self.parameter("in_proj_bias", 3 * width);
  if (own.flag("add_bias_kv"))
    for (StringRef name : {"bias_k", "bias_v"})
      self.parameter(name, {1, 1, width});
  self.addChild("out_proj", "Linear", {{width}, {width}, {own["bias"]}});
}

} // namespace

void registerMultiheadAttention(Registry &registry) {
  registry.describe(
      "Attention",
      "Returns `(output, weights)`. Unless `need_weights=False`, it builds the whole score matrix. "
      "Self-attention in eval mode, with `batch_first`, biases and an even number of heads, is one "
      "fused kernel whose scratch is reported beside the peak.");
  registry.layer(
      "MultiheadAttention(embed_dim=_, num_heads, dropout=0.0, bias=True, add_bias_kv=False, "
      "add_zero_attn=False, kdim=None, vdim=None, batch_first=False, device=None, dtype=None)",
      {.declare = declareProjections,
       .forward = attend,
       .inputs = "(query, key, value, key_padding_mask=None, need_weights=True, attn_mask=None, "
                 "average_attn_weights=True, is_causal=False)",
       .widths = {{"embed_dim"}, {"kdim", 1}, {"vdim", 2}},
       .ranks = {2, 3}});
}

} // namespace willfit
