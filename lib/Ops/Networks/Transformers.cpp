// PyTorch's transformer layers and stacks, built from the layers that they contain.
#include "Ops/Networks/MultiheadAttention.h"
#include "Ops/Operators.h"
#include "Support/Limits.h"

namespace willfit {

using namespace ops;

namespace {

bool isDecoder(const Instance &self) { return self.typeName().starts_with("TransformerDecoder"); }

void declareLayer(Instance &self) {
  const Arguments &own = self.hyperparameters;
  Size width = own.positive("d_model");
  Size hidden = own.positive("dim_feedforward");
  requireDivisible(width, "`d_model`", own.positive("nhead"), "nhead");
  own.probability("dropout");
  Argument bias{own["bias"], "bias"};
  Argument rate{own["dropout"]};
  ArgumentList attention{{width}, {own["nhead"]}, rate, bias, {own["batch_first"], "batch_first"}};
  self.addChild("self_attn", "MultiheadAttention", attention);
  if (isDecoder(self))
    self.addChild("multihead_attn", "MultiheadAttention", attention);
  self.addChild("linear1", "Linear", {{width}, {hidden}, bias});
  self.addChild("dropout", "Dropout", rate);
  self.addChild("linear2", "Linear", {{hidden}, {width}, bias});
  for (int block = 1; block <= (isDecoder(self) ? 3 : 2); ++block)
    self.addChild(fmt::format("norm{}", block), "LayerNorm", {{width}, bias});
  for (int block = 1; block <= (isDecoder(self) ? 3 : 2); ++block)
    self.addChild(fmt::format("dropout{}", block), "Dropout", rate);
}

Tensor activate(Instance &self, const Tensor &input) {
  const Object &activation = self.hyperparameters["activation"];
  if (activation.instance())
    return (*activation.instance())(input);
  if (const auto *function = activation.get<const Builtin *>())
    return (**function)(Argument{input}, self.builder()).tensor("the activation's result");
  return call(self.hyperparameters.string("activation"), self.builder(), Argument{input})
      .tensor("");
}

/// Each step's input goes as soon as the step returns, as in a nested Python call.
Tensor feedForward(Instance &self, const Tensor &input) {
  Tensor x = self.child("linear1")(input);
  x = activate(self, x);
  x = self.child("dropout")(x);
  return self.child("linear2")(x);
}

Tensor attendTo(Instance &attention, const Tensor &query, const Tensor &memory,
                const AttentionMasks &masks, bool isCausal) {
  Object pair = attention({{query},
                           {memory},
                           {memory},
                           {masks.padding},
                           {false},
                           {masks.attention},
                           {isCausal, "is_causal"}});
  if (!pair.shared<Sequence>())
    throw UnknownValue();
  return pair.shared<Sequence>()->items[0].tensor("");
}

/// Replaces `x` by the result of the residual block with that number.
void addBlock(Instance &self, int number, Tensor &x, function_ref<Tensor(const Tensor &)> body) {
  Instance &norm = self.child(fmt::format("norm{}", number));
  bool isNormFirst = self.hyperparameters.flag("norm_first");
  Tensor input = isNormFirst ? norm(x) : x;
  Tensor branch = body(input);
  branch = self.child(fmt::format("dropout{}", number))(branch);
  input = {};
  branch = x + branch;
  x = isNormFirst ? branch : norm(branch);
}

bool canFuseLayer(Instance &self, const Tensor &input) {
  const Object &activation = self.hyperparameters["activation"];
  bool isReluOrGelu = activation.is<StringRef>() ||
                      (activation.instance() && activation.instance()->kind &&
                       llvm::is_contained({"ReLU", "GELU"}, activation.instance()->typeName()));
  return input.rank() == 3 && isReluOrGelu && allowsFusedAttention(self.child("self_attn")) &&
         !tracksGradients(self, input);
}

Tensor fusedLayer(Instance &self, const Tensor &input, const AttentionMasks &masks) {
  const Arguments &own = self.hyperparameters;
  Builder &builder = self.builder();
  Tensor mask = masks.merged(input, own.size("nhead"));
  Instance &attention = self.child("self_attn");
  Instance &projection = attention.child("out_proj");
  if (!builder.modes.autocast)
    requireSameDType(input, attention.weight("in_proj_weight"), self.typeName());
  if (Instance *activation = own["activation"].instance())
    activation->isUsed = true;
  // The operators inside the kernel are still autocast. The feed-forward weights reach them as
  // transposed views, so their casts are the only ones that are not cached.
  SmallVector<Tensor, 8> weights{
      attention.weight("in_proj_weight"),   attention.weight("in_proj_bias"),
      projection.weight("weight"),          projection.weight("bias"),
      self.child("linear1").weight("bias"), self.child("linear2").weight("bias")};
  DType dtype = builder.modes.autocast && !own.flag("norm_first") && input.dtype() != DType::F64
                    ? *builder.modes.autocast
                    : input.dtype();
  AutocastScope cast(Cast::Lower, SmallVector<Tensor *>(llvm::make_pointer_range(weights)),
                     AutocastScope::OfKernel);
  weights.insert(weights.begin(), {input, mask});
  Size unit = input.type().bytes();
  Size hidden =
      TensorType(input.dtype(), {input.size(0), input.size(1), own.size("dim_feedforward")})
          .bytes();
  Size normalized = own.flag("norm_first") ? unit : 0;
  Size held = std::max(fusedAttentionBytes(input, own.size("nhead"), static_cast<bool>(mask)),
                       2 * unit + hidden) +
              normalized;
  // The last operand but one is the hidden layer's bias, which gives its width.
  static constexpr OpInfo WholeLayer{
      .name = "fused_encoder_layer", .cost = [](const OperationTypes &types) {
        SmallVector<int64_t> given = types.operand(0);
        int64_t width = types.operand(types.operandCount() - 2).front();
        return saturatedProduct(given, (4 * given[2]) + (2 * given[1]) + (2 * width));
      }};
  return Kernel(WholeLayer, weights)
      .calls(builder.kernels.productLibrary(false))
      .scratch(held - unit)
      .make({dtype, input.shape()});
}

Object encode(Instance &self, Arguments &a) {
  Tensor x = a.input();
  AttentionMasks masks =
      AttentionMasks{a.optionalTensor("src_mask"), a.optionalTensor("src_key_padding_mask")}
          .canonical(x.dtype());
  if (canFuseLayer(self, x))
    return fusedLayer(self, x, masks);
  addBlock(self, 1, x, [&](const Tensor &y) {
    return attendTo(self.child("self_attn"), y, y, masks, a.flag("is_causal"));
  });
  addBlock(self, 2, x, [&](const Tensor &y) { return feedForward(self, y); });
  return x;
}

Object decode(Instance &self, Arguments &a) {
  Tensor x = a.input();
  auto masks = [&](const std::string &side) {
    return AttentionMasks{a.optionalTensor(side + "_mask"),
                          a.optionalTensor(side + "_key_padding_mask")};
  };
  addBlock(self, 1, x, [&](const Tensor &y) {
    return attendTo(self.child("self_attn"), y, y, masks("tgt"), a.flag("tgt_is_causal"));
  });
  addBlock(self, 2, x, [&](const Tensor &y) {
    return attendTo(self.child("multihead_attn"), y, a.tensor("memory"), masks("memory"),
                    a.flag("memory_is_causal"));
  });
  addBlock(self, 3, x, [&](const Tensor &y) { return feedForward(self, y); });
  return x;
}

void declareStack(Instance &self) {
  const Arguments &own = self.hyperparameters;
  const Object &original = own.values.front();
  if (!original.instance())
    original.reject("the layer to repeat", "a layer");
  if (own.has("norm") && !own["norm"].instance())
    own["norm"].reject("`norm`", "a layer");
  if (own.positive("num_layers") > static_cast<int64_t>(limits::Instances))
    own.reject("num_layers", fmt::format("a model may have {} layers at most", limits::Instances),
               Diag::LimitExceeded);
  for (int64_t index = 0; index < own.integer("num_layers"); ++index)
    self.host.addCopy(self, fmt::format("layers.{}", index), *original.instance());
}

/// PyTorch compares an unlabelled mask with the causal one. A mask's contents are unknown here,
/// so it is taken not to be causal, which costs no less.
bool isDeclaredCausal(const Arguments &a, StringRef flag, const Tensor &mask) {
  if (!a.has(flag) && mask) {
    Tensor causal = triangle(
        "triu", fresh(mask.builder(), "full", {mask.dtype(), {mask.size(-1), mask.size(-1)}}));
    compare("eq", causal);
  }
  return a.flag(flag);
}

Object runStack(Instance &self, Arguments &a) {
  ArgumentList inputs;
  for (const Object &value : a.values)
    inputs.push_back({value});
  if (isDecoder(self)) {
    inputs[6].value = isDeclaredCausal(a, "tgt_is_causal", a.optionalTensor("tgt_mask"));
  } else {
    AttentionMasks masks =
        AttentionMasks{a.optionalTensor("mask"), a.optionalTensor("src_key_padding_mask")}
            .canonical(a.input().dtype());
    inputs = {{a.input()},
              {masks.attention},
              {masks.padding},
              {isDeclaredCausal(a, "is_causal", masks.attention)}};
    if (masks.padding && !masks.attention && !self.isTraining() &&
        self.hyperparameters.flag("enable_nested_tensor"))
      self.builder().addCaveat(
          "With a padding mask, TransformerEncoder may pack its input into a nested tensor, whose "
          "size depends on the mask. The figures are for the padded path.");
  }
  for (Instance *layer : std::vector(self.children))
    if (StringRef(layer->name).starts_with("layers."))
      inputs[0].value = (*layer)(inputs);
  Instance *norm = self.hyperparameters["norm"].instance();
  return norm ? (*norm)(inputs[0]) : inputs[0].value;
}

constexpr StringRef LayerOptions = "dim_feedforward=2048, dropout=0.1, activation='relu'|'gelu'";
constexpr StringRef LayerTail =
    "layer_norm_eps=1e-05, batch_first=False, norm_first=False, bias=True, device=None, dtype=None";

void declareTransformer(Instance &self) {
  const Arguments &own = self.hyperparameters;
  const Registry &registry = Registry::get();
  requireDivisible(own.positive("d_model"), "`d_model`", own.positive("nhead"), "nhead");
  for (StringRef side : {"Encoder", "Decoder"}) {
    const LayerKind &kind = *registry.findLayer(fmt::format("Transformer{}Layer", side));
    ArgumentList options;
    for (const Parameter &parameter : kind.signature.parameters)
      options.push_back({own[parameter.name], parameter.name, own.rangeOf(parameter.name)});
    Instance &layer = self.host.make(kind, options);
    Instance &norm =
        self.host.make(*registry.findLayer("LayerNorm"),
                       {{own["d_model"]}, {own["bias"], "bias"}, {own["dtype"], "dtype"}});
    self.addChild(side.lower(), fmt::format("Transformer{}", side),
                  {{&layer}, {own[fmt::format("num_{}_layers", side.lower())]}, {&norm}});
  }
}

Object translate(Instance &self, Arguments &a) {
  Object memory = self.child("encoder")(
      {{a["src"]}, {a["src_mask"]}, {a["src_key_padding_mask"]}, {a["src_is_causal"]}});
  ArgumentList inputs{{a["tgt"]}, {memory}};
  for (StringRef name : {"tgt_mask", "memory_mask", "tgt_key_padding_mask",
                         "memory_key_padding_mask", "tgt_is_causal", "memory_is_causal"})
    inputs.push_back({a[name]});
  return self.child("decoder")(inputs);
}

} // namespace

void registerTransformers(Registry &registry) {
  registry.describe("Attention",
                    "Transformer layers, whose parts show at `--depth full` under PyTorch's names. "
                    "In eval mode, under the conditions of fused attention and with ReLU or GELU, "
                    "an encoder layer is one kernel. A stack copies the layer that it is given.");
  registry.layer(
      fmt::format("TransformerEncoderLayer(d_model=_, nhead, {}, {})", LayerOptions, LayerTail),
      {.declare = declareLayer,
       .forward = encode,
       .inputs = "(src, src_mask=None, src_key_padding_mask=None, is_causal=False)",
       .widths = {{"d_model"}},
       .ranks = {2, 3},
       .keepsShape = true});
  constexpr StringRef Masks =
      "tgt_mask=None, memory_mask=None, tgt_key_padding_mask=None, memory_key_padding_mask=None";
  registry.layer(
      fmt::format("TransformerDecoderLayer(d_model=_, nhead, {}, {})", LayerOptions, LayerTail),
      {.declare = declareLayer,
       .forward = decode,
       .inputs =
           fmt::format("(tgt, memory, {}, tgt_is_causal=False, memory_is_causal=False)", Masks),
       .widths = {{"d_model"}, {"d_model", 1}},
       .ranks = {2, 3},
       .keepsShape = true});
  registry.layer("TransformerEncoder(encoder_layer, num_layers, norm=None, "
                 "enable_nested_tensor=True, mask_check=True)",
                 {.declare = declareStack,
                  .forward = runStack,
                  .inputs = "(src, mask=None, src_key_padding_mask=None, is_causal=None)",
                  .keepsShape = true,
                  .copiesFirstArgument = true});
  registry.layer("TransformerDecoder(decoder_layer, num_layers, norm=None)",
                 {.declare = declareStack,
                  .forward = runStack,
                  .inputs = fmt::format(
                      "(tgt, memory, {}, tgt_is_causal=None, memory_is_causal=False)", Masks),
                  .keepsShape = true,
                  .copiesFirstArgument = true});
  registry.layer(
      fmt::format("Transformer(d_model=512, nhead=8, num_encoder_layers=6, num_decoder_layers=6, "
                  "{}, *, {})",
                  LayerOptions, LayerTail),
      {.declare = declareTransformer,
       .forward = translate,
       .inputs =
           "(src, tgt, src_mask=None, tgt_mask=None, memory_mask=None, src_key_padding_mask=None, "
           "tgt_key_padding_mask=None, memory_key_padding_mask=None, src_is_causal=None, "
           "tgt_is_causal=None, memory_is_causal=False)",
       .widths = {{"d_model"}, {"d_model", 1}},
       .ranks = {2, 3}});
}

} // namespace willfit
