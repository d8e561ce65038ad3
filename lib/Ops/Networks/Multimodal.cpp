#include "Ops/Networks/Multimodal.h"

#include "Ops/Operators.h"
#include "Support/Text.h"

namespace willfit {

/// No model can name a member so.
static constexpr StringRef SubstituteMember = "next call";

Tensor takeSubstitute(Instance &layer) {
  auto found = layer.members.find(SubstituteMember);
  if (found == layer.members.end())
    return {};
  Tensor result = found->second.tensor("");
  layer.members.erase(found);
  return result;
}

static Object substitute(Arguments &a) {
  Instance *layer = a["layer"].instance();
  if (!layer)
    a["layer"].reject("`layer`", "a layer");
  if (!a.builder->isMuted)
    layer->members[SubstituteMember] = a.tensor("result");
  return {};
}

static Object submodule(Arguments &a) {
  Instance *layer = a["layer"].instance();
  if (!layer)
    a["layer"].reject("`layer`", "a layer");
  for (StringRef rest = a.string("path"); !rest.empty();) {
    layer->host.declare(*layer);
    auto child = llvm::find_if(layer->children, [&](const Instance *each) {
      return rest == each->name || rest.starts_with(each->name + ".");
    });
    if (child == layer->children.end())
      a.reject("path", fmt::format("`{}` has no `{}`", layer->typeName(), printable(rest)),
               Diag::UnknownName);
    layer = *child;
    rest = rest.substr(layer->name.size() + 1);
  }
  return layer;
}

static Object extraInput(Arguments &a) {
  Builder &builder = *a.builder;
  TensorType type(a.dtype().value_or(DType::F32), a.sizes("shape"));
  for (Size size : type.shape)
    if (size < 0)
      a.reject("shape", fmt::format("a size cannot be negative, but is {}", size),
               Diag::InvalidSize);
  if (builder.isMuted)
    return ops::fresh(builder, "extra_input", type);
  return builder.resident(Role::Input, builder.module.strings.save(printable(a.string("name"))),
                          type, false);
}

Tensor requireGradient(const Tensor &input) {
  if (input.requiresGrad() || !isFloating(input.dtype()) || !input.builder().modes.gradEnabled)
    return input;
  input->requiresGrad = true;
  return Kernel({"requires_grad_", OpClass::View, &PassesThrough, trait::MakesLeaf}, input)
      .alias(input.type());
}

/// The source's gradient is selected from the result's.
static constexpr Derivative MaskedScattering{saves::input(1), [](Backward &b) {
                                               if (b.needs(0))
                                                 b.set(0, ops::maskedFill(b.grad(), b.input(1)));
                                               if (b.needs(2))
                                                 b.set(2, b.kernel().make(b.gradientType(2)));
                                             }};

static Object maskedScatter(Arguments &a) {
  const Tensor &mask = a.tensor("mask");
  ops::requireDType(mask, DType::Bool, "the mask");
  ops::requireSameDType(a.input(), a.tensor("source"), "masked_scatter");
  Shape shape = ops::broadcastShapes(*a.builder, a.input().shape(), mask.shape());
  // The kernel spreads the mask over the result, and counts along it in i64.
  return Kernel({"masked_scatter", OpClass::Opaque, &MaskedScattering},
                {a.input(), mask, a.tensor("source")})
      .scratch(TensorType(DType::Bool, shape).bytes() + TensorType(DType::I64, shape).bytes())
      .make({a.input().dtype(), shape});
}

void registerMultimodal(Registry &registry) {
  constexpr StringRef Title = "Images among text";
  registry.describe(Title, "A tensor that the caller passes beside the root's inputs, and holds "
                           "as long as those. Its dtype is not changed by the `dtype` setting.");
  registry.function(Functional, "extra_input(name, shape, dtype=None)", extraInput);
  registry.describe(Title,
                    "A copy of the input, with the source's elements where the mask is set.");
  registry.function(TensorOp, "masked_scatter(input, mask, source)", maskedScatter);
  registry.describe(Title, "The layer's next call gives `result`, and computes nothing. So any "
                           "backbone can be handed embeddings in place of its tokens' own.");
  registry.function(Functional, "substitute(layer, result)", substitute);
  registry.describe(Title, "The layer at a path of names, as `get_submodule` finds it.");
  registry.function(Functional, "submodule(layer, path)", submodule);
  registry.describe(Title, "Gives its input a gradient of its own, unless it has one. transformers "
                           "does so to a frozen model's embeddings when it checkpoints.");
  registry.function(Functional, "require_gradient(input)",
                    [](Arguments &a) -> Object { return requireGradient(a.input()); });
}

} // namespace willfit
